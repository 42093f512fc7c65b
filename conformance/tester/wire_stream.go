package tester

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/gorxe/gorxe/conformance/outer"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/stream"
)

// testbenchSpeedUp shortens the tester's waits on the testbench's clock. They are sized for
// a host's software, and a second is hundreds of millions of a design's cycles.
const testbenchSpeedUp = 1000

// stream returns what Stream says; for no stream, or a bad one, that has no option set.
func (c *Config) stream() stream.Spec {
	spec, _ := stream.Parse(c.Stream)
	return spec
}

func (c *Config) checkStream() error {
	if c.Stream == "" {
		return nil
	}
	spec, err := stream.Parse(c.Stream)
	switch {
	case err != nil:
		return fmt.Errorf("%w: %w", ErrConfig, err)
	case c.RawLink:
		return fmt.Errorf("%w: give a stream or the raw link, not both", ErrConfig)
	case c.Fixed == nil && c.Agent == "":
		return fmt.Errorf("%w: say what is at the other end of the stream: a fixed QP (--peer) or an agent's device (--agent)", ErrConfig)
	case c.Fixed == nil && (spec.Clock || spec.Reset):
		return fmt.Errorf("%w: the link's options clock and reset are for a fixed QP, since an agent keeps its host's time; leave them out", ErrConfig)
	case spec.Reset && c.Fixed.CanReset():
		return fmt.Errorf("%w: the device is to be reset both over the link and by a command; keep one", ErrConfig)
	}
	return nil
}

func openStream(config Config, device netip.Addr) (link.Link, error) {
	l, err := stream.Open(config.stream(), link.Config{Addrs: []netip.Addr{cmp.Or(config.Addr, stream.DefaultAddr(device))}})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// awaitTestbench returns once a simulator has connected, if the link is a stream.
func (r *Tester) awaitTestbench(ctx context.Context) error {
	l := r.wire.stream
	if l == nil {
		return nil
	}
	if l.Spec().Reset {
		r.Fixed.Setup = r.resetTestbench
	}
	return l.Await(ctx)
}

// resetTestbench is a Setup that goes over the link. It can tell the design only which PSN to expect.
func (r *Tester) resetTestbench(_ context.Context, s Settings) error {
	for _, need := range s.Needs {
		if need != NeedUnused && (need != NeedPSN || r.Fixed.Post != nil) {
			return errors.ErrUnsupported
		}
	}
	r.wire.stream.Reset(s.PSN)
	return nil
}

// explain adds to an error what the link or the host knows, such as why it dropped the device's frames.
func (w *wire) explain(err error) error {
	if err == nil || w == nil || w.stream != nil && w.stream.Err() != nil {
		return err
	}
	trouble := outer.ReadHostCounters().Since(w.hostCounters)
	if w.stream != nil {
		trouble = w.stream.Trouble()
	}
	if trouble != "" {
		return fmt.Errorf("%w\nhint: %s", err, trouble)
	}
	return err
}

// NeedHeaders skips a case about the IP header or the ICRC, on a link that carries neither.
func (t *T) NeedHeaders() {
	if l := t.Tester.wire.stream; l != nil && l.Spec().Bare {
		t.Skip("the link carries no IP header and no ICRC")
	}
}

// The names in [Settings.Needs] that the tester acts on.
const (
	NeedPSN    = "psn"
	NeedUnused = "unused"
)
