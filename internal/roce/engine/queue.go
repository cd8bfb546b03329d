package engine

// queue is a first-in, first-out list that allocates only to grow.
type queue[T any] struct {
	ring        []T
	head, count int
}

func (q *queue[T]) len() int { return q.count }

func (q *queue[T]) push(item T) {
	if q.count == len(q.ring) {
		grown := make([]T, max(4, 2*q.count))
		copy(grown[copy(grown, q.ring[q.head:]):], q.ring[:q.head])
		q.ring, q.head = grown, 0
	}
	q.ring[(q.head+q.count)&(len(q.ring)-1)] = item
	q.count++
}

func (q *queue[T]) pop() (item T) {
	item, q.ring[q.head] = q.ring[q.head], item
	q.head, q.count = (q.head+1)&(len(q.ring)-1), q.count-1
	return item
}
