package device

import (
	"fmt"
	"sync/atomic"

	"github.com/verbena-rdma/verbena/internal/seal"
	"github.com/verbena-rdma/verbena/verbs"
)

// object is the life cycle that all objects of a context share. The adapter's lock guards it.
type object struct {
	seal.Mark
	context *Context
	kind    string
	// closed is also read by posters, who take no lock.
	closed atomic.Bool
	// users counts the objects that have this one among their uses.
	users int
	uses  []*object
	// free undoes the object's creation, or says why it cannot yet.
	free func() error
}

// create runs build under the lock, unless the context or one of uses is closed or foreign. If it
// succeeds, o is alive until free is called.
func (c *Context) create(o *object, kind string, uses []*object, build, free func() error) error {
	return c.adapter.Do(func() error {
		if c.closed {
			return verbs.ErrClosed
		}
		for _, used := range uses {
			if used.context != c {
				return invalid("the %s belongs to another device", used.kind)
			}
			if used.closed.Load() {
				return used.closedError()
			}
		}
		*o = object{context: c, kind: kind, uses: uses, free: free}
		if err := build(); err != nil {
			return err
		}
		for _, used := range uses {
			used.users++
		}
		c.objects[o] = struct{}{}
		return nil
	})
}

// do runs f under the lock, unless the object is closed.
func (o *object) do(f func() error) error {
	return o.context.adapter.Do(func() error {
		if o.closed.Load() {
			return verbs.ErrClosed
		}
		return f()
	})
}

// closedError refuses a call of another object that names this one.
func (o *object) closedError() error { return fmt.Errorf("%s: %w", o.kind, verbs.ErrClosed) }

// read returns what f does under the lock, whether or not the object is closed.
func read[T any](o *object, f func() T) T {
	o.context.adapter.lock()
	defer o.context.adapter.unlock()
	return f()
}

// Close releases the object, unless others use it.
func (o *object) Close() error { return read(o, o.destroy) }

func (o *object) destroy() error {
	if o.closed.Load() {
		return nil
	}
	if o.users > 0 {
		return fmt.Errorf("the %s is %w: close the objects that use it first", o.kind, verbs.ErrBusy)
	}
	if err := o.free(); err != nil {
		return err
	}
	for _, used := range o.uses {
		used.users--
	}
	o.closed.Store(true)
	delete(o.context.objects, o)
	return nil
}

// enlist counts one more object against a limit.
func enlist(count *int, limit string, most int) error {
	if err := within(limit, *count+1, most); err != nil {
		return err
	}
	*count++
	return nil
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: "+format, append([]any{verbs.ErrInvalid}, args...)...)
}

// orNil keeps a nil pointer from becoming a non-nil interface. T must implement I.
func orNil[I, T any](value T, err error) (none I, _ error) {
	if err != nil {
		return none, err
	}
	return any(value).(I), nil //nolint:forcetypeassert // The callers' signatures pair I with T.
}
