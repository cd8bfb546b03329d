//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"text/tabwriter"
	"time"
)

// lane is one workload from one address to another. It runs one session after another.
type lane struct {
	Workload string
	From, To netip.Addr
}

func (l lane) String() string { return fmt.Sprintf("%s from %v to %v", l.Workload, l.From, l.To) }

// outcome is how a session went.
type outcome struct {
	lane
	Start, End time.Time
	Checked    int
	Err        string
	// Inexcusable marks an error that a peer's death cannot cause.
	Inexcusable bool
}

func (o *outcome) finish(err error) {
	if o.End = time.Now(); err != nil {
		o.Err, o.Inexcusable = err.Error(), errors.Is(err, errCorrupt) || errors.Is(err, errStuck)
	}
}

// outage lasts from just before a kill until the process serves again. Until then, to is zero.
type outage struct {
	addr     netip.Addr
	from, to time.Time
}

type total struct{ finished, broken, checked int }

// ledger judges and counts the outcomes.
type ledger struct {
	mu sync.Mutex
	// latest is when each lane began its last session that succeeded.
	latest  map[lane]time.Time
	outages []outage
	totals  map[string]total
}

func newLedger() *ledger { return &ledger{latest: map[lane]time.Time{}, totals: map[string]total{}} }

// expect names a lane that must make progress.
func (l *ledger) expect(lane lane) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest[lane] = time.Time{}
}

// beginOutage excuses the failures of sessions with addr, until the function that it returns is called.
func (l *ledger) beginOutage(addr netip.Addr) (end func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	n := len(l.outages)
	l.outages = append(l.outages, outage{addr: addr, from: time.Now()})
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.outages[n].to = time.Now()
	}
}

// record fails for a session that failed, unless its peer was down at some time during it.
func (l *ledger) record(o *outcome) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	excuses := func(down outage) bool {
		return down.addr == o.To && o.End.After(down.from) && (down.to.IsZero() || o.Start.Before(down.to))
	}
	sum := l.totals[o.Workload]
	switch {
	case o.Err == "":
		sum.finished++
		if o.Checked > 0 {
			l.latest[o.lane] = o.Start
		}
	case !o.Inexcusable && slices.ContainsFunc(l.outages, excuses):
		sum.broken++
	default:
		return fmt.Errorf("%v, after %v: %s", o.lane, o.End.Sub(o.Start).Round(time.Millisecond), o.Err)
	}
	sum.checked += o.Checked
	l.totals[o.Workload] = sum
	return nil
}

// behind fails if a lane has not finished a session that began after since.
func (l *ledger) behind(since time.Time) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for lane, start := range l.latest {
		if !start.After(since) {
			err = errors.Join(err, fmt.Errorf("%v makes no progress", lane))
		}
	}
	return err
}

func (l *ledger) print(w io.Writer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "workload\tsessions finished\tbroken by a kill\tMiB checked\t")
	var all total
	row := func(name string, t total) {
		fmt.Fprintf(table, "%s\t%d\t%d\t%.1f\t\n", name, t.finished, t.broken, float64(t.checked)/(1<<20))
	}
	for _, name := range slices.Sorted(maps.Keys(l.totals)) {
		t := l.totals[name]
		row(name, t)
		all = total{all.finished + t.finished, all.broken + t.broken, all.checked + t.checked}
	}
	row("all", all)
	_ = table.Flush()
	fmt.Fprintf(w, "%d kills\n", len(l.outages))
}
