package main

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/gorxe/gorxe/packet"
)

// fixedQP holds the flags that describe a connection made without a handshake.
// Each end's PSN is the first that it expects to receive.
type fixedQP struct {
	peer     netip.Addr
	qpn      packet.QPN
	psn      packet.PSN
	localQPN packet.QPN
	localPSN packet.PSN
	pkey     packet.PKey
	mtu      int

	// The region that requests aim at.
	rkey   packet.Key
	va     uint64
	length uint32
}

// register adds the flags, with their defaults. Numbers are decimal, or hexadecimal after 0x.
func (f *fixedQP) register(flags *pflag.FlagSet) {
	*f = fixedQP{localQPN: 0x11, pkey: packet.DefaultPKey}
	flags.TextVar(&f.peer, "peer", netip.Addr{}, "`IP` address of the other device")
	flags.Var(qpnFlag(&f.qpn), "qpn", "the other device's QP number")
	flags.Var(numberIn(&f.psn, 0, packet.MaxPSN), "psn", "first PSN that the other device expects, and so the first that gorxe sends")
	flags.Var(qpnFlag(&f.localQPN), "local-qpn", "gorxe's QP number, to which the other device sends")
	flags.Var(numberIn(&f.localPSN, 0, packet.MaxPSN), "local-psn", "first PSN that gorxe expects, and so the first that the other device sends")
	flags.Var(boundedNumber[packet.PKey]{&f.pkey, 1, math.MaxUint16, map[uint64]string{0: "P_Key 0 is invalid, and the default partition is 0xffff"}}, "pkey", "partition key")
	flags.IntVar(&f.mtu, "mtu", 1024, "path MTU in `bytes`: 256, 512, 1024, 2048 or 4096")
	flags.Var(numberIn(&f.rkey, 0, math.MaxUint32), "rkey", "key of the target's memory region")
	flags.Var(numberIn(&f.va, 0, math.MaxUint64), "va", "address of the region's first byte")
	flags.Var(numberIn(&f.length, 1, 1<<31), "length", "size of the region in bytes")
}

// check refuses, as bad usage, what no single flag could.
func (f *fixedQP) check() error {
	f.peer = f.peer.Unmap()
	switch {
	case !f.peer.IsValid() || f.peer.IsUnspecified() || f.peer.IsMulticast():
		return usageErrorf("--peer must be the unicast IP address of the other device")
	case f.qpn == 0:
		return usageErrorf("--qpn is missing: give the other device's QP number")
	case f.pkey&0x7fff == 0:
		return usageErrorf("--pkey %#x names no partition: its low 15 bits must not all be 0", uint16(f.pkey))
	case f.length > 0 && f.va > math.MaxUint64-uint64(f.length-1):
		return usageErrorf("--length %d from --va %#x runs past the end of the address space", f.length, f.va)
	}
	return checkMTUFlag(f.mtu)
}

func checkMTUFlag(mtu int) error {
	if !slices.Contains([]int{256, 512, 1024, 2048, 4096}, mtu) {
		return usageErrorf("--mtu must be 256, 512, 1024, 2048 or 4096, not %d", mtu)
	}
	return nil
}

// A boundedNumber is a flag for a protocol field, which has a range.
type boundedNumber[T ~uint16 | ~uint32 | ~uint64] struct {
	value     *T
	low, high T
	reserved  map[uint64]string // why a number outside it is no good
}

func numberIn[T ~uint16 | ~uint32 | ~uint64](value *T, low, high T) pflag.Value {
	return boundedNumber[T]{value: value, low: low, high: high}
}

func qpnFlag(qpn *packet.QPN) pflag.Value {
	return boundedNumber[packet.QPN]{qpn, packet.GSIQPN + 1, packet.MulticastQPN - 1, map[uint64]string{
		0:                           "QP 0 is for InfiniBand's subnet manager, and a RoCE device drops its packets",
		uint64(packet.GSIQPN):       "QP 1 is for the connection manager",
		uint64(packet.MulticastQPN): "QP 0xffffff stands for a multicast group",
	}}
}

func (n boundedNumber[T]) Set(text string) error {
	// Base 0 would take a register dump's 00000011 for octal.
	base := 10
	if len(text) > 2 && (text[:2] == "0x" || text[:2] == "0X") {
		base = 0
	}
	value, err := strconv.ParseUint(text, base, 64)
	if why := n.reserved[value]; err == nil && why != "" {
		return fmt.Errorf("%s; it must be a number from %d to %#x", why, uint64(n.low), uint64(n.high))
	}
	if err != nil || value < uint64(n.low) || value > uint64(n.high) {
		return fmt.Errorf("must be a number from %d to %#x, in decimal or after 0x", uint64(n.low), uint64(n.high))
	}
	*n.value = T(value)
	return nil
}

func (n boundedNumber[T]) String() string {
	if *n.value == 0 {
		return "0"
	}
	return fmt.Sprintf("%#x", uint64(*n.value))
}

func (boundedNumber[T]) Type() string { return "number" }
