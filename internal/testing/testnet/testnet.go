// Package testnet gives tests loopback addresses of their own. Every RoCEv2
// device needs port 4791, so only its address keeps it apart from the others.
package testnet

import (
	"net/netip"
	"os"
	"runtime"
	"sync/atomic"
	"testing"
)

var handedOut atomic.Uint32

// Addr returns a 127.x.y.z that no other test is using. Off Linux, where no live
// device opens, it skips the test.
//
// Test binaries that run together have process IDs close to each other, so the
// low bits of the ID pick a block of 2048 addresses. 127.0.x.x is left to
// programs that choose for themselves.
func Addr(t testing.TB) netip.Addr {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("a live device needs Linux")
	}
	const blockSize, blocks = 2048, 254 << 16 / 2048
	n := 1<<16 + uint32(os.Getpid()%blocks)*blockSize + handedOut.Add(1)%blockSize
	return netip.AddrFrom4([4]byte{127, byte(n >> 16), byte(n >> 8), byte(n)})
}
