// Package tester runs cases: it plays a device's peer on the wire, drives its verbs, and gives the verdict.
//
// Start at package conformance. A case gets a [T] (case.go), connects a [QP] (qp.go), builds
// messages (message.go), and injects and expects their packets (expect.go).
package tester

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/packet"
)

// Config says which device to test, and how. The zero Config tests gorxe itself on loopback.
type Config struct {
	Agent string   // HOST:PORT of the gorxe-agent that drives the device
	Token string   // the agent's token
	Fixed *FixedQP // a device with no host software, instead of an Agent

	// Addr is the tester's address. The default is the one that routes to the
	// device, or on loopback the first 127.0.0.x that is free.
	Addr netip.Addr
	// DeviceAddr picks one of the addresses of an agent's device, or gives gorxe its own.
	DeviceAddr netip.Addr
	// RawLink checks each ICRC on the real IP header. It needs CAP_NET_RAW.
	RawLink bool
	// IgnoreICRC admits packets with a wrong ICRC, in all cases but those about the ICRC.
	IgnoreICRC bool

	// TimeScale multiplies every wait, for a slow device. It is from 0.1 to 1000; 0 means 1.
	TimeScale float64
	// Known maps the name of each case that is known to fail to the reason. See [ParseKnown].
	Known map[string]string
	// CaptureDir, if set, receives a pcap file for each case that fails.
	CaptureDir string
	// EarlyResend accepts a requester that resends sooner and more often than its
	// ACK timeout says, as ConnectX adapters can. It must still not give up sooner.
	EarlyResend bool

	// FastRecovery tests gorxe with the fast recovery that a live device has by default, and not
	// with classic. It implies EarlyResend.
	FastRecovery bool

	// Stream, if set, is a link such as "stream:PATH,clock", to a simulator or QEMU; see docs/simulation.md.
	// Open waits for the other end to connect.
	Stream string
}

// ErrConfig marks an error in a [Config], as opposed to one of the device or the host.
var ErrConfig = errors.New("bad configuration")

func (c *Config) check() error {
	switch {
	case !(c.TimeScale >= 0.1 && c.TimeScale <= 1000):
		return fmt.Errorf("%w: the time scale must be from 0.1 to 1000, not %v", ErrConfig, c.TimeScale)
	case c.Fixed != nil && c.Agent != "":
		return fmt.Errorf("%w: give an agent or a fixed QP, not both", ErrConfig)
	case c.FastRecovery && (c.Fixed != nil || c.Agent != ""):
		return fmt.Errorf("%w: the tester chooses the recovery only when it tests gorxe itself", ErrConfig)
	case c.Addr.IsUnspecified() || c.Addr.IsMulticast():
		return fmt.Errorf("%w: the tester needs a unicast address of this host, not %v", ErrConfig, c.Addr)
	case c.Fixed != nil:
		return c.Fixed.check(c.stream().Reset)
	}
	return nil
}

// A Case is one rule of the protocol, and the script that puts a device to it.
type Case struct {
	Name   string   `json:"name"`   // such as "responder/gap/nak"
	Rule   string   `json:"rule"`   // what the device must do, in a sentence
	Source string   `json:"source"` // where the rule comes from
	Script func(*T) `json:"-"`
}

// A Rig is what a case knows of the device, and of the way to it.
type Rig struct {
	Config     Config
	Host       *Host         // drives the device; nil for a fixed QP
	Fixed      *FixedQP      // nil otherwise
	MaxMTU     int           // the largest that both the device and the path carry
	MaxPayload int           // that the path carries
	SeesHeader bool          // the link shows each packet's true IP header
	MinQuiet   time.Duration // the shortest silence
	RoundTrips RoundTrips
}

// A Driver keeps a fixed QP in step from one case to the next. Package fixed has it.
type Driver interface {
	// Open finds out whether the device works.
	Open(context.Context, *Tester) error
	// Lend gives the QP to a case that has changed plain with its options.
	Lend(q *QP, plain Setup)
	// ReadRegion returns the QP's region, or says why it cannot. aside is true if that is not the case's point.
	ReadRegion(q *QP, aside bool) (data []byte, whyNot string)
	// Spoil has the QP reset before it is lent again.
	Spoil()
	// Recover gets the QP ready for the case after last, and fails last if it broke the device.
	Recover(ctx context.Context, r *Tester, last *T) error
}

// A Tester runs cases against one device, one at a time.
type Tester struct {
	Rig
	wire     *wire
	driver   Driver
	flow     *flowState    // of a device that sends by itself
	patience time.Duration // scaled

	// Each connection gets a QP number of its own at the tester's end, so a packet
	// left over from an earlier case is known for what it is.
	firstQPN, nextQPN packet.QPN
	stopped           error
	previous          string // the last case that used the device
}

// Open reaches the device and checks that packets get to it and back. newDriver is for a fixed QP.
func Open(ctx context.Context, config Config, newDriver func(*FixedQP) Driver) (*Tester, error) {
	config.TimeScale = cmp.Or(config.TimeScale, 1)
	config.EarlyResend = config.EarlyResend || config.FastRecovery
	config.Addr = config.Addr.Unmap()
	config.DeviceAddr = config.DeviceAddr.Unmap()
	if err := cmp.Or(config.check(), config.checkStream()); err != nil {
		return nil, err
	}
	first := 1<<16 + rand.N[packet.QPN](1<<22)
	r := &Tester{Rig: Rig{Config: config, MinQuiet: config.Scaled(quiet)}, patience: config.Scaled(patience), firstQPN: first, nextQPN: first}
	if config.Fixed != nil {
		r.Fixed = new(*config.Fixed)
		r.driver = newDriver(r.Fixed)
	}
	if err := r.attach(ctx); err != nil {
		return nil, errors.Join(r.wire.explain(err), r.Close())
	}
	return r, nil
}

func (r *Tester) attach(ctx context.Context) (err error) {
	var device netip.Addr
	if r.Fixed != nil {
		device = r.Fixed.Addr.Unmap()
		r.MaxMTU = r.Fixed.MTU
	} else {
		if r.Host, err = openHost(ctx, r.Config); err != nil {
			return err
		}
		device = r.Host.addr
		r.MaxMTU = r.Host.ActiveMTU
	}
	if r.wire, err = openWire(r.Config, device); err != nil {
		return err
	}
	r.MaxPayload = r.wire.maxPayload
	r.SeesHeader = r.wire.link.Info().SeesHeader
	if err := r.awaitTestbench(ctx); err != nil {
		return err
	}
	if r.Fixed != nil && r.MaxPayload < r.MaxMTU {
		return fmt.Errorf("%w: the path to %v carries payloads of %d bytes, less than the MTU of %d; lower the MTU on both ends, or raise the interface's",
			ErrConfig, device, r.MaxPayload, r.MaxMTU)
	}
	for r.MaxMTU > r.MaxPayload {
		r.MaxMTU /= 2
	}
	if r.Fixed != nil {
		return r.driver.Open(ctx, r)
	}
	return r.MustPlay(ctx, checkAlive)
}

// String says who tests whom.
func (r *Tester) String() string {
	name := "the fixed QP"
	if r.Host != nil {
		name = r.Host.Name
	}
	if r.Fixed == nil && r.Config.Agent == "" {
		name += fmt.Sprintf(" with %v recovery", r.Config.recovery())
	}
	return fmt.Sprintf("%s at %v, from %v", name, r.wire.route.Dst, r.wire.route.Src)
}

// Run runs one case. An error means that no more can be run: the device has
// died or fallen silent, or ctx has ended. The Result then has an Outcome only
// if the case came to its end first.
func (r *Tester) Run(ctx context.Context, c Case) (Result, error) {
	result := Result{Name: c.Name, Rule: c.Rule, Source: c.Source}
	if r.stopped != nil {
		return result, r.stopped
	}
	t := r.Play(ctx, c.Script)
	if t.Ending.InSetUp && r.Fixed != nil && r.Fixed.CanReset() && !t.WasReset {
		r.driver.Spoil()
		t = r.Play(ctx, c.Script)
	}
	r.stopped = t.Ending.Err
	if r.stopped != nil {
		return result, r.wire.explain(r.stopped)
	}
	r.stopped = r.prepareNext(ctx, t)
	t.withdrawAfterLoss() // a socket reports a loss with its next packet, which may be that of prepareNext
	t.report(&result)
	if len(t.QPs) > 0 {
		r.previous = c.Name
	}
	return result, r.wire.explain(r.stopped)
}

// prepareNext makes sure that what a case did will not be blamed on the next, nor
// what an earlier one did on this one. It may change the verdict.
func (r *Tester) prepareNext(ctx context.Context, last *T) error {
	end := last.Ending
	if f := r.Fixed; f != nil {
		if end.InSetUp && !last.OwnSettings { // the set-up of the next case would fail in the same way
			return fmt.Errorf("cannot test %v%s: %s", r, r.since(), end.reason)
		}
		if end.Outcome == Fail && !last.WasReset && r.previous != "" && f.CanReset() {
			last.Saw("the QP was not reset after %s; --reset-each rules that out as the cause", r.previous)
		}
		return r.driver.Recover(ctx, r, last)
	}
	if end.Outcome != Fail && !end.InSetUp {
		return nil
	}
	err := r.MustPlay(ctx, checkAlive)
	if err != nil && ctx.Err() == nil && end.Outcome == Fail && !last.heardFromDevice() {
		last.Ending = Ending{Outcome: Unchecked, reason: "the device has sent nothing" + r.since()}
	}
	return err
}

func (r *Tester) since() string {
	if r.previous == "" {
		return ""
	}
	return " after " + r.previous
}

// MustPlay plays one of the tester's own checks, whose failure is an error and not a verdict.
func (r *Tester) MustPlay(ctx context.Context, script func(*T)) error {
	end := r.Play(ctx, script).Ending
	switch {
	case end.Err != nil || end.Outcome == Pass:
		return end.Err
	case end.Outcome == Fail:
		return fmt.Errorf("cannot test %v: expected %s, but got %s", r, end.Expected, end.Actual)
	}
	return fmt.Errorf("cannot test %v: %s", r, end.reason)
}

// checkAlive has two WRITEs in a row acknowledged, which a device that is stuck cannot do.
func checkAlive(t *T) {
	q := t.Connect(packet.RC)
	p := q.Request(Write(4)).First()
	got := t.SendUntil(p, func(f *Frame) bool { return f.DestQP != packet.GSIQPN })
	if got == nil {
		t.Stop(fmt.Errorf("%v does not answer a WRITE: check that UDP port %d is open both ways, that nothing translates addresses on the way, and the time scale if it is slow",
			t.Tester, packet.Port))
	}
	q.Ask(q.Request(Write(4)))
}

// TB is the part of [testing.TB] that [Tester.Test] needs.
type TB interface {
	Helper()
	Context() context.Context
	Log(args ...any)
	Skip(args ...any)
	Fatal(args ...any)
}

// Test runs one case as a Go test. It skips that unless the case passes or fails.
func (r *Tester) Test(t TB, c Case) {
	t.Helper()
	result, err := r.Run(t.Context(), c)
	switch {
	case result.Outcome == Fail:
		t.Fatal(errors.Join(errors.New(result.String()), err))
	case err != nil:
		t.Fatal(err)
	case result.Outcome != Pass:
		t.Skip(result)
	case len(result.Seen) > 0:
		t.Log(result)
	}
}

// Close releases the tester's address and the device.
func (r *Tester) Close() (err error) {
	if r.wire != nil {
		err = r.wire.link.Close()
	}
	if r.Host != nil {
		err = errors.Join(err, r.Host.close())
	}
	r.wire = nil
	r.Host = nil
	r.stopped = errors.New("the tester is closed")
	return err
}

// Scaled applies the time scale and the testbench's clock to a wait.
func (c *Config) Scaled(d time.Duration) time.Duration {
	if c.stream().Clock {
		d /= testbenchSpeedUp
	}
	return time.Duration(float64(d) * c.TimeScale)
}
