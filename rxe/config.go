package rxe

import (
	"cmp"
	"errors"
	"io"
	"net/netip"
	"slices"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/transport/errs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// Config describes a device. The zero Config is a device on loopback.
type Config struct {
	// Addr is the device's address and its first GID. If it is not set, the
	// device takes the first 127.0.0.x whose UDP port 4791 is free: RoCE has no
	// authentication, so listening on a real network is always a choice.
	Addr netip.Addr
	// MoreAddrs are further GIDs, which Path.SourceIndex selects from 1 on.
	MoreAddrs []netip.Addr

	Link Link // LinkUDP if empty
	// NoOffload turns GSO and GRO off, and sends a zero UDP checksum as NICs
	// do. It is slower, and the first thing to try with hardware that disagrees.
	NoOffload bool
	// Offload uses GSO towards every peer. With neither set, an IPv4 peer on another host gets it once it is
	// known to be gorxe, or the path has been seen to keep the IPv4 IDs, which the ICRC covers.
	Offload bool
	ICRC    ICRCMode // ICRCStrict if empty
	// Recovery says how RC queue pairs deal with loss. If it is empty they
	// use RecoveryFast, except on a simulator that is not Concurrent.
	Recovery Recovery
	// SocketBuffer is the size to ask for, in bytes; 4 MiB if 0. Linux grants an
	// ordinary user at most net.core.rmem_max. Send windows are sized to fit it.
	SocketBuffer int

	PKey PKey // 0xffff if 0
	// TrafficClass is used by every path that gives none. The DSCP is its top six bits.
	TrafficClass uint8
	// CNPTrafficClass marks congestion notifications; DSCP 48 if 0.
	CNPTrafficClass uint8

	// DelayACKs lets an ACK wait, while the application polls, to share a system
	// call with its reply. It leaves at the next empty poll, at any control verb
	// or after about a millisecond. Close the device before the program exits,
	// or the peer may never see its last message acknowledged.
	DelayACKs bool

	// Faults damages the packets that the device sends, takes its port down or removes it.
	Faults fault.Spec
	// FaultsIn damages the packets that the device receives.
	FaultsIn fault.Spec
	// Tracer, if set, is told of every decision.
	Tracer trace.Tracer
	// Warn, if set, is told once of each problem that the device works around and a person can fix, such as
	// a socket buffer that is too small for a NIC's bursts. It runs inside the device, and must not block or call it.
	Warn func(warning error)
	// Capture, if set, gets every packet sent and received, once, as a pcap file that is complete after Close.
	Capture io.Writer

	placedOn //nolint:unused // package bridge calls its method
}

// Link is a way to reach the network. Beside the constants, "stream:PATH" listens
// on a socket for a hardware simulator or QEMU, on any system and with any Addr
// (192.0.2.1 by default). docs/simulation.md has its options.
type Link string

// The links.
const (
	LinkUDP Link = "udp" // ordinary sockets
	LinkRaw Link = "raw" // whole IP packets, for an exact ICRC check; needs CAP_NET_RAW
)

// Recovery is a way to deal with lost and reordered packets. Both work with any RoCEv2 peer.
type Recovery string

// The ways.
const (
	// RecoveryFast measures the round trip, resends after a few of those without
	// spending a retry, keeps packets that come early, and fits its window to the path.
	RecoveryFast Recovery = "fast"
	// RecoveryClassic resends only on a NAK or at the ACK timeout, as Linux's rxe does.
	RecoveryClassic Recovery = "classic"
)

// ICRCMode says how strictly the ICRC of received packets is checked.
type ICRCMode string

// The modes.
const (
	ICRCStrict ICRCMode = "strict"
	ICRCLoose  ICRCMode = "loose" // also admits an IPv4 sender that clears DF
	ICRCOff    ICRCMode = "off"   // admits anything; for bringing up new hardware
)

var icrcModes = map[ICRCMode]engine.ICRCMode{
	"": engine.ICRCStrict, ICRCStrict: engine.ICRCStrict, ICRCLoose: engine.ICRCLoose, ICRCOff: engine.ICRCOff,
}

const maxSocketBuffer = 1<<30 - 1

func (c *Config) check() error {
	_, knownMode := icrcModes[c.ICRC]
	knownLink := slices.Contains([]Link{"", LinkUDP, LinkRaw}, c.Link) || stream.Named(string(c.Link))
	switch {
	case !knownMode:
		return errs.Invalidf("ICRC is %q; it must be strict, loose or off", c.ICRC)
	case c.Recovery != "" && c.Recovery != RecoveryFast && c.Recovery != RecoveryClassic:
		return errs.Invalidf("Recovery is %q; it must be fast or classic", c.Recovery)
	case c.Offload && c.NoOffload:
		return errs.Invalidf("Offload and NoOffload are both set; keep one")
	case !knownLink:
		return errs.Invalidf("Link is %q; it must be udp or raw, or stream:PATH", c.Link)
	case c.SocketBuffer < 0 || c.SocketBuffer > maxSocketBuffer:
		return errs.Invalidf("SocketBuffer is %d; it must be less than 1 GiB, or 0 for the default", c.SocketBuffer)
	case c.PKey == 0x8000:
		return errs.Invalidf("PKey is 0x8000, which names no partition; the usual one is 0xffff")
	case len(c.MoreAddrs) > 0 && !c.Addr.IsValid():
		return errs.Invalidf("MoreAddrs is set but Addr is not; put the first address in Addr")
	case len(c.MoreAddrs) >= engine.MaxAddrs:
		return errs.Invalidf("MoreAddrs has %d addresses; a device can have %d in all", len(c.MoreAddrs), engine.MaxAddrs)
	}
	addrs := c.addrs()
	for i, addr := range addrs {
		if !addr.IsValid() || addr.IsUnspecified() || addr.IsMulticast() {
			return errs.Invalidf("a device cannot have the address %v; give one unicast address of this host, since it is the GID that peers send to", addr)
		}
		if slices.Contains(addrs[:i], addr) {
			return errs.Invalidf("the address %v is given twice", addr)
		}
	}
	if err := errors.Join(c.Faults.Check(), c.FaultsIn.CheckPackets()); err != nil {
		return errors.Join(ErrInvalid, err)
	}
	return nil
}

func (c *Config) addrs() (addrs []netip.Addr) {
	if c.Addr.IsValid() {
		for _, addr := range append([]netip.Addr{c.Addr}, c.MoreAddrs...) {
			addrs = append(addrs, addr.Unmap())
		}
	}
	return addrs
}

func (c *Config) isFast(simulated bool) bool {
	return c.Recovery == RecoveryFast || c.Recovery == "" && !simulated
}

func (c *Config) forLink(fast bool) link.Config {
	settings := link.Config{
		Kind: link.Kind(c.Link), Addrs: c.addrs(), Mark: link.ClassicGorxe, Buffer: cmp.Or(c.SocketBuffer, link.DefaultBuffer),
	}
	if fast {
		settings.Mark = link.FastGorxe
	}
	switch {
	case c.Offload:
		settings.Offload = link.OffloadAlways
	case c.NoOffload:
		settings.Offload = link.OffloadNever
	}
	return settings
}

func (c *Config) forEngine() engine.Config {
	const dscp48 = 48 << 2
	return engine.Config{
		ICRC: icrcModes[c.ICRC], PKey: cmp.Or(c.PKey, packet.DefaultPKey), DelayACKs: c.DelayACKs,
		TrafficClass: c.TrafficClass, CNPTrafficClass: cmp.Or(c.CNPTrafficClass, dscp48)&^packet.ECNMask | packet.ECNCapable,
		Faults: c.Faults, FaultsIn: c.FaultsIn, Tracer: c.Tracer, Warn: c.Warn,
	}
}
