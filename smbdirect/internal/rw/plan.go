package rw

import "github.com/verbena-rdma/verbena/verbs"

const (
	// MaxPages caps the pages of one credit's registration.
	MaxPages = 256
	// RequestsPerCredit is a credit's share of the send queue: its registration, its moves and its
	// invalidation.
	RequestsPerCredit = 1 + movesPerCredit + 1
	// movesPerCredit lets a registration straddle two of the peer's buffers.
	movesPerCredit = 2
)

// Span is a stretch of the peer's memory.
type Span struct {
	Remote verbs.Remote
	Length int
}

// Piece is the part of a transfer that one credit pays for.
type Piece struct {
	// Offset and Length say which part of the local buffer is registered.
	Offset, Length int
	// Moves cover that part in order, one READ or WRITE each. Unused ones are empty.
	Moves [movesPerCredit]Span
}

// Plan cuts a transfer into pieces that touch at most pages pages each. The local buffer starts at
// addr and is as long as spans together. With one span that costs ceil(pages touched / pages).
func Plan(addr verbs.Address, spans []Span, pages int) []Piece {
	var pieces []Piece
	var offset, room, moves int
	for _, span := range spans {
		for span.Length > 0 {
			if room == 0 || moves == movesPerCredit {
				pieces = append(pieces, Piece{Offset: offset})
				room, moves = pages*verbs.PageSize-int((addr+verbs.Address(offset))%verbs.PageSize), 0
			}
			piece, n := &pieces[len(pieces)-1], min(span.Length, room)
			piece.Moves[moves] = Span{span.Remote, n}
			piece.Length += n
			offset, room, moves = offset+n, room-n, moves+1
			span = Span{span.Remote.Add(n), span.Length - n}
		}
	}
	return pieces
}

// WorstCost returns what a transfer of size bytes to one span costs at its worst alignment.
func WorstCost(size, pages int) int {
	return CeilDiv(CeilDiv(verbs.PageSize-1+size, verbs.PageSize), pages)
}

// CeilDiv divides and rounds up.
func CeilDiv(a, b int) int { return (a + b - 1) / b }
