package faulty

import (
	"container/heap"
	"slices"
	"sync"
	"time"
)

const (
	// holdBack is how long a reordered packet waits for another to pass it.
	holdBack = time.Millisecond

	maxHeldBytes   = 32 << 20
	maxHeldPackets = 1 << 16
)

// Line holds copies of packets until they are due, each with a label of type T. Packets that are
// due together leave in the order in which they came. The zero value is an empty line.
type Line[T any] struct {
	held   byDue[T]
	behind []*Held[T] // reordered packets that nothing has passed yet
	bytes  int
	order  uint64
	spare  sync.Pool
}

// Held is a packet in a [Line].
type Held[T any] struct {
	Label T
	Data  []byte

	due   time.Time
	order uint64
	index int
}

// Add holds a copy of a packet, unless the line is full. A reordered packet leaves behind the next
// one that is not.
func (l *Line[T]) Add(label T, data []byte, due time.Time, reordered bool) bool {
	if l.bytes+len(data) > maxHeldBytes || len(l.held) == maxHeldPackets {
		return false
	}
	h, ok := l.spare.Get().(*Held[T])
	if !ok {
		h = new(Held[T])
	}
	l.bytes += len(data)
	l.order++
	*h = Held[T]{Label: label, Data: append(h.Data[:0], data...), due: due, order: l.order}
	if reordered {
		h.due = due.Add(holdBack)
		l.behind = append(l.behind, h)
	} else {
		l.Pass(due)
	}
	heap.Push(&l.held, h)
	return true
}

// Pass says that a packet leaves at the given time, so that reordered ones may follow it.
func (l *Line[T]) Pass(at time.Time) {
	for _, h := range l.behind {
		if !h.due.Before(at) {
			l.order++
			h.due, h.order = at, l.order
			heap.Fix(&l.held, h.index)
		}
	}
	l.behind = l.behind[:0]
}

// Next returns when the first packet is due, or the zero time if the line is empty.
func (l *Line[T]) Next() time.Time {
	if l.Empty() {
		return time.Time{}
	}
	return l.held[0].due
}

// Empty reports whether the line holds nothing.
func (l *Line[T]) Empty() bool { return len(l.held) == 0 }

// Pop removes the first packet if it is due, and otherwise returns nil.
func (l *Line[T]) Pop(now time.Time) *Held[T] {
	if l.Empty() || l.held[0].due.After(now) {
		return nil
	}
	h := heap.Pop(&l.held).(*Held[T])
	l.bytes -= len(h.Data)
	if i := slices.Index(l.behind, h); i >= 0 {
		l.behind = slices.Delete(l.behind, i, i+1)
	}
	return h
}

// Recycle takes back a popped packet that is no longer in use.
func (l *Line[T]) Recycle(h *Held[T]) { l.spare.Put(h) }

type byDue[T any] []*Held[T]

func (q byDue[T]) Len() int { return len(q) }

func (q byDue[T]) Less(i, j int) bool {
	if c := q[i].due.Compare(q[j].due); c != 0 {
		return c < 0
	}
	return q[i].order < q[j].order
}

func (q byDue[T]) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *byDue[T]) Push(x any) {
	h := x.(*Held[T])
	h.index = len(*q)
	*q = append(*q, h)
}

func (q *byDue[T]) Pop() any {
	last := len(*q) - 1
	h := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return h
}
