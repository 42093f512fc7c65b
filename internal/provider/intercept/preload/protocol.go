//go:build linux && (amd64 || arm64)

package preload

import (
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/check/stack"
)

// This file is the other half of c/protocol.h.

const settingsMark = "gorxe settings\x00\x00"

type settings struct {
	Mark         [len(settingsMark)]byte
	Dir          [96]byte
	Network      uint64
	UID          uint32
	FilterLength uint32
	Filter       [256]unix.SockFilter
	PrivateCount uint32
	Private      [16]struct{ Name, Addr [16]byte }
	Watching     uint32
}

type requestKind uint32

const (
	requestCall requestKind = iota + 1
	requestTook
	requestHello
	requestListener
	requestDoorbellPage
)

type request struct {
	Kind      requestKind
	Thread    int32
	Number    int64
	Args      [6]uint64
	Registers stack.Registers
}

// CallRealpath numbers a call that Linux does not have: realpath(path, buffer, size, located).
// With located, it gives the file that stands in for the path.
const CallRealpath = 0x10000

// CallUnmapping numbers another: unmapping(address, length, newest region, when).
const CallUnmapping = 0x10001

// The values of its last argument.
const (
	AboutToUnmap = iota
	HaveUnmapped
	AboutToDetach // the whole System V segment at the address
	HaveDiscarded // by MADV_DONTNEED, which takes the pages of private memory
	HaveRemoved   // by MADV_REMOVE, which takes those of shared memory
	AboutToRemap  // by mremap, which may or may not take the memory away
)

// ProbeMode is the mode of the faccessat call by which the library finds out whether it is under the filter.
// The filter must fail that with EREMOTE.
const ProbeMode = 0x67727865

type replyKind int64

const (
	replyResult replyKind = iota + 1
	replyNotOurs
	replyTake
	replyContext
	replyRegion
	replyRefused
	replyDestroyed
	replyIDDestroyed
)

type reply struct {
	Kind  replyKind
	Value int64
}
