//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/verbena-rdma/verbena/cm"
	"github.com/verbena-rdma/verbena/verbs"
)

// withOperator connects to the echo server, calls use, and disconnects with or without waiting.
func withOperator(ctx context.Context, s *session, use func(*operator) error) error {
	return withEnd(s.device, verbs.RC, operatorMemory, func(e *end) error {
		if err := e.receiveIntoFirst(batchSize, slotSize); err != nil {
			return err
		}
		hello := greeting{Nonce: rand.Uint64()}
		params := cm.Params{PrivateData: encode(hello)}
		if s.device.Info().Transport == verbs.RoCE {
			params.MTU = verbs.MTU4096 >> rand.N(5)
		}
		conn, err := cm.Dial(ctx, e.qp, s.at(echoPort), params)
		if err != nil {
			return err
		}
		e.hold(conn)
		answer := decode[greeting](conn.PrivateData())
		hello.Arena = answer.Arena
		if err := s.compare("a reply's private data", encode(answer), encode(hello)); err != nil {
			return err
		}
		if err := use(&operator{session: s, end: e, arena: answer.Arena, model: slices.Clone(tape[:arenaSize])}); err != nil || oneIn(2) {
			return err
		}
		return conn.Disconnect(ctx)
	})
}

// runChurn makes connections that end in every way, most of them early.
func runChurn(ctx context.Context, s *session) error {
	if err := withEnd(s.device, verbs.RC, 1, func(e *end) error { return dialInVain(ctx, s, e) }); err != nil {
		return err
	}
	// This one leaves with its work under way.
	if err := withOperator(ctx, s, (*operator).start); err != nil {
		return err
	}
	return withOperator(ctx, s, func(o *operator) error { return o.batch(ctx) })
}

// dialInVain is refused twice on one queue pair, and then loses patience.
func dialInVain(ctx context.Context, s *session, e *end) error {
	hello := encode(greeting{Nonce: rand.Uint64(), Reject: true})
	if _, err := refusal(ctx, s, e, unusedPort, hello, cm.ReasonNoListener); err != nil {
		return err
	}
	answer, err := refusal(ctx, s, e, echoPort, hello, cm.ReasonConsumer)
	if err != nil {
		return err
	}
	if err := s.compare("a refusal's private data", answer[:min(len(answer), len(hello))], hello); err != nil {
		return err
	}
	hasty, cancel := context.WithTimeout(ctx, rand.N(5*time.Millisecond))
	defer cancel()
	conn, err := cm.Dial(hasty, e.qp, s.at(echoPort), cm.Params{})
	if err == nil {
		return conn.Close()
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func refusal(ctx context.Context, s *session, e *end, port uint16, hello []byte, want cm.Reason) ([]byte, error) {
	conn, err := cm.Dial(ctx, e.qp, s.at(port), cm.Params{PrivateData: hello})
	if err == nil {
		e.hold(conn)
		return nil, fmt.Errorf("%w: connected, in place of a refusal (%v)", errCorrupt, want)
	}
	if reject, ok := errors.AsType[*cm.RejectError](err); ok && reject.Reason == want {
		return reject.PrivateData, nil
	}
	return nil, fmt.Errorf("in place of a refusal (%v): %w", want, err)
}
