package rxe

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/trace"
)

// A Device is a RoCEv2 port: UDP port 4791 on one or more of the host's addresses.
type Device struct {
	behindDevice
	engine    *engine.Device
	capture   *capture.Writer
	events    eventQueue
	lingering lingering
}

// Open starts a device. Except on a stream link it needs Linux; elsewhere it returns ErrUnsupported.
func Open(cfg Config) (*Device, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	d := new(Device)
	settings := cfg.forEngine()
	if err := d.attach(&cfg, &settings); err != nil {
		return nil, err
	}
	if cfg.Capture != nil {
		d.capture = capture.NewWriter(cfg.Capture)
		record := capture.NewRecorder(d.capture).Add(settings.Link.Info().Addrs)
		settings.Tracer = func(e trace.Event) {
			record(e)
			if cfg.Tracer != nil {
				cfg.Tracer(e)
			}
		}
	}
	d.lingering.background = settings.Concurrent
	d.engine = engine.Open(settings)
	d.behindDevice = bridge.Hide(d.engine)
	d.engine.WatchPort(func(kind EventKind) { d.events.add(Event{Kind: kind}) })
	return d, nil
}

// Close stops the device and frees everything on it. Once it returns, no
// registered memory is touched again. Blocked calls return ErrClosed.
// A simulated device first waits for connections that are closing; see [Device.Linger].
func (d *Device) Close() error {
	undelivered := d.lingering.wait()
	err := d.engine.Close()
	if d.capture != nil && !errors.Is(err, ErrClosed) {
		if captureErr := d.capture.Close(); captureErr != nil {
			err = errors.Join(err, fmt.Errorf("the capture is incomplete: %w", captureErr))
		}
	}
	return cmp.Or(err, undelivered)
}

// Addr returns the device's first address.
func (d *Device) Addr() netip.Addr { return d.engine.Addrs()[0] }

// DeviceInfo describes an open device.
type DeviceInfo struct {
	Addrs        []netip.Addr // the GID table
	GUID         uint64
	PKey         PKey
	MTU          int  // the largest path MTU that fits the interface
	SocketBuffer int  // what the host granted, in the units of Config.SocketBuffer
	Offload      bool // GSO and GRO are in use
	// Stepped is set on a simulated device whose time moves only inside calls, which suits only one goroutine.
	Stepped bool
}

// Info describes the device.
func (d *Device) Info() DeviceInfo {
	info := d.engine.Info()
	return DeviceInfo{
		Addrs: slices.Clone(info.Addrs), GUID: d.engine.GUID(), PKey: d.engine.PKey(), MTU: d.engine.ActiveMTU(),
		SocketBuffer: info.Buffer / 2, // Linux doubles the size, for its own overhead
		Offload:      info.Offload, Stepped: d.engine.Stepped(),
	}
}

// Counters returns how often each kind of event has happened. Those that Linux's
// rxe also counts print under the same names. It works after Close too.
func (d *Device) Counters() map[trace.Kind]uint64 {
	counters := map[trace.Kind]uint64{}
	for _, kind := range trace.Kinds() {
		counters[kind] = d.engine.Counter(kind)
	}
	return counters
}

// SetFaults replaces Config.Faults, at any time and on any device; the zero Spec ends them. The times and the
// counts of packets in spec start now, and what it does at time 0 has happened when SetFaults returns. A port that
// earlier faults took down comes back, unless spec starts with it down. A removed device returns ErrRemoved.
func (d *Device) SetFaults(spec fault.Spec) error {
	if err := spec.Check(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return d.engine.SetFaults(spec)
}

// SetFaultsIn is SetFaults for Config.FaultsIn.
func (d *Device) SetFaultsIn(spec fault.Spec) error {
	if err := spec.CheckPackets(); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return d.engine.SetFaultsIn(spec)
}

// SendError returns why the host last refused to send a packet, or nil. To the
// protocol such a packet is simply lost, so this can explain StatusRetryExceeded.
func (d *Device) SendError() error { return d.engine.SendError() }
