package stream

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const prefix = "stream:"

// Named reports whether text, such as the value of --link, is meant to name a stream link.
func Named(text string) bool { return text == "stream" || strings.HasPrefix(text, prefix) }

// A Spec says where a link listens, and what goes over it.
type Spec struct {
	Network, Address string // as for net.Listen

	Bare  bool // packets go from the BTH on, with no ICRC
	Clock bool // the testbench supplies the time
	Reset bool // the testbench resets its design when asked
	MTU   int  // the largest IP packet
	// MAC is gorxe's; if nil it follows from the IP address. With a PeerMAC, gorxe asks nobody for theirs.
	MAC, PeerMAC net.HardwareAddr
}

// The MTU's default has room for a path MTU of 4096.
const minMTU, defaultMTU, maxMTU = 576, 4200, 9216

// Parse reads stream:PATH or stream:HOST:PORT, and the options that follow it after commas.
func Parse(text string) (Spec, error) {
	spec := Spec{MTU: defaultMTU}
	rest, named := strings.CutPrefix(text, prefix)
	parts := strings.Split(rest, ",")
	if !named || parts[0] == "" {
		return spec, fmt.Errorf("the link %.80q names no socket; give stream:PATH, or stream:127.0.0.1:PORT", text)
	}
	err := spec.setAddress(parts[0])
	for _, option := range parts[1:] {
		err = cmp.Or(err, spec.setOption(option))
	}
	if err == nil && spec.Bare && (spec.MAC != nil || spec.PeerMAC != nil) {
		err = errors.New("with bth there is no Ethernet header; leave out mac and peer-mac")
	}
	if err != nil {
		return spec, fmt.Errorf("the link %.200q: %w", text, err)
	}
	return spec, nil
}

func (s *Spec) setAddress(address string) error {
	colon := strings.LastIndexByte(address, ':')
	if colon < 0 || strings.ContainsAny(address, `/\`) {
		const longest = 103 // what fits sun_path on every system
		if len(address) > longest {
			return fmt.Errorf("a socket's path can have %d bytes, and this has %d; use a shorter or a relative one", longest, len(address))
		}
		s.Network = "unix"
		s.Address = address
		return nil
	}
	if address[:colon] == "localhost" {
		address = "127.0.0.1" + address[colon:]
	}
	at, err := netip.ParseAddrPort(address)
	if err != nil || !at.Addr().IsLoopback() || at.Port() == 0 {
		return errors.New("over TCP it needs a loopback address and a port, as in stream:127.0.0.1:4791, " +
			"since it takes any caller; reach another host through `ssh -R`")
	}
	s.Network = "tcp"
	s.Address = at.String()
	return nil
}

func (s *Spec) setOption(option string) (err error) {
	switch name, value, _ := strings.Cut(option, "="); {
	case option == "bth":
		s.Bare = true
	case option == "clock":
		s.Clock = true
	case option == "reset":
		s.Reset = true
	case name == "mac":
		s.MAC, err = ParseMAC(value)
	case name == "peer-mac":
		s.PeerMAC, err = ParseMAC(value)
	case name == "mtu":
		s.MTU, err = strconv.Atoi(value)
		if err != nil || s.MTU < minMTU || s.MTU > maxMTU {
			return fmt.Errorf("mtu must be from %d to %d, not %.20q", minMTU, maxMTU, value)
		}
	default:
		return fmt.Errorf("there is no option %.40q; they are bth, clock, reset, mac=MAC, peer-mac=MAC and mtu=BYTES", option)
	}
	return err
}

// ParseMAC reads a unicast MAC address.
func ParseMAC(text string) (net.HardwareAddr, error) {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != macLen || isGroup(mac) {
		return nil, fmt.Errorf("%.40q is no unicast MAC address; give one such as 02:00:00:00:00:02", text)
	}
	return mac, nil
}

// DefaultAddr returns gorxe's address if none is given: the first of the documentation
// range in the family of peer, which may be unset, or else the second.
func DefaultAddr(peer netip.Addr) netip.Addr {
	addr := netip.MustParseAddr("192.0.2.1")
	if peer.Is6() {
		addr = netip.MustParseAddr("2001:db8::1")
	}
	if addr == peer {
		return addr.Next()
	}
	return addr
}
