package doctor

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/tool/bytesize"
	"github.com/gorxe/gorxe/internal/transport/peer"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

// PortCheck names the check that a device can be opened.
const PortCheck = "port 4791"

// Link judges what an open device was given. It asked for a socket buffer of wanted bytes.
func Link(info link.Info, activeMTU, wanted int) []Finding {
	addr := info.Addrs[0]
	granted := info.Buffer / 2 // Linux doubles it, for its own bookkeeping
	buffer := ok("socket buffer", "%v", bytesize.Size(granted))
	if granted < wanted {
		buffer = Finding{buffer.Check, Warn, fmt.Sprintf("%v of the %v asked for; a burst from a NIC or kernel rxe may overflow it", bytesize.Size(granted), bytesize.Size(wanted)),
			fmt.Sprintf("run `sudo sysctl net.core.rmem_max=%d net.core.wmem_max=%[1]d`", wanted)}
	}
	offload := ok("offloads", "UDP GSO and GRO are in use")
	if !info.Offload {
		offload = Finding{offload.Check, Warn, "UDP GSO and GRO are not in use, so bandwidth is lower",
			"use Linux 5.0 or later and the udp link, without --no-offload"}
	}
	mtu := ok("MTU", "the interface carries %d bytes, so the path MTU can be %d", info.MTU, activeMTU)
	if activeMTU < packet.MaxPayloadLen {
		mtu.Status = Warn
		mtu.Fix = fmt.Sprintf("use path MTU %d at both ends; for 4096, give the whole link an MTU of %d or more",
			activeMTU, packet.MaxPayloadLen+link.Overhead(addr))
	}
	if info.Stream != nil { // the host's sockets play no part
		return []Finding{ok("link", "the other end has connected; gorxe is %v", addr), mtu}
	}
	return []Finding{ok(PortCheck, "free on %v", addr), buffer, offload, mtu}
}

// Peer asks whether the connection manager at an address answers. It asks for
// port 0, where nothing can listen, so no program there is disturbed: a refusal
// is the good answer.
func Peer(ctx context.Context, device *engine.Device, addr netip.Addr) Finding {
	const check = "peer"
	if _, err := device.Route(qp.Path{Dest: addr}); err != nil {
		return Failure(check, err)
	}
	var far peer.Peer
	if err := device.Watch(nil, observer(&far, addr)); err != nil {
		return Failure(check, err)
	}
	start := device.Clock().Now()
	answer, err := askToConnect(ctx, device, addr)
	switch {
	case err != nil:
		return Failure(check, err)
	case answer.Kind != cm.Unreachable:
		took, info := device.Clock().Now().Sub(start), device.Info()
		return ok(check, "the connection manager at %v answered in %v; the peer is reached %v",
			addr, took.Round(10*time.Microsecond), far.Way(info.OffloadTo(info.Addrs[0], addr)))
	case device.SendError() != nil:
		return Finding{check, Fail, fmt.Sprintf("this host refused to send to %v: %v", addr, device.SendError()), "check the route and the firewall"}
	case device.Counter(trace.DropICRC) > 0:
		return Finding{check, Fail, fmt.Sprintf("packets came with a wrong ICRC, and none from %v with a right one", addr),
			"remove any NAT from the path; try --icrc loose, and `gorxe analyze` on a capture"}
	}
	return Finding{check, Fail, fmt.Sprintf("the connection manager at %v did not answer", addr),
		"check that it has a RoCE v2 GID for that address (`ibv_devinfo -v`), that ib_cm is loaded there, and that UDP port 4791 " +
			"passes both ways with no NAT; then try --no-offload. A device with no host software has no connection manager"}
}

// observer shows far the packets from addr, as a connection to it would.
func observer(far *peer.Peer, addr netip.Addr) trace.Tracer {
	return func(e trace.Event) {
		var p packet.Packet
		if e.Kind == trace.PacketReceived && e.Envelope.Src == addr.WithZone("") && p.Decode(e.Packet) == nil {
			far.Observe(link.MarkOf(&e.Envelope), &e.Envelope, &p)
		}
	}
}

// askToConnect sends a connection request and returns its outcome.
func askToConnect(ctx context.Context, device *engine.Device, peer netip.Addr) (cm.Event, error) {
	const (
		responseTimeout = 15 // 134 ms, for each of the tries
		unusedQPN       = 2
	)
	service, err := driver.Of(device)
	if err != nil {
		return cm.Event{}, err
	}
	var (
		endpoint *cm.Endpoint
		signal   engine.Signal
		answers  = make(chan cm.Event, 1)
	)
	err = service.Do(func(m *cm.Machine) (err error) {
		endpoint, err = m.NewEndpoint(mad.PortSpaceTCP, packet.RC, func(e cm.Event) {
			answers <- e
			e.Endpoint.Close()
			signal.Notify()
		})
		if err != nil {
			return err
		}
		endpoint.ResponseTimeout = responseTimeout
		if err := endpoint.Resolve(netip.AddrPort{}, netip.AddrPortFrom(peer, 0)); err != nil {
			return err
		}
		return endpoint.Connect(cm.Params{QPN: unusedQPN})
	})
	if endpoint != nil {
		defer service.Run(endpoint.Close)
	}
	if err == nil {
		err = device.Wait(ctx, &signal, func() bool { return len(answers) > 0 })
	}
	if err != nil {
		return cm.Event{}, err
	}
	return <-answers, nil
}
