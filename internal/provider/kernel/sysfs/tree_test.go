//go:build linux && (amd64 || arm64)

package sysfs

import (
	"net/netip"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/packet/mad"
)

// newTree has two devices, whose sent_pkts is sent.
func newTree(t *testing.T, sent *atomic.Uint64) *Tree {
	first := Device{
		Addr: netip.MustParseAddr("192.0.2.1"), Interface: "lo", Active: func() bool { return true }, Addressed: func() bool { return true },
		Counters: func() []Counter { return []Counter{{"sent_pkts", sent.Load()}} },
		Messages: func(cm.Fate, mad.Attribute) uint64 { return 0 },
	}
	second := first
	second.Index = 1
	tree, err := Create(t.TempDir(), []Device{first, second})
	require.NoError(t, err)
	t.Cleanup(tree.Close)
	return tree
}

func TestCoversOnlyTheDevicesFolders(t *testing.T) {
	for name, want := range map[string]bool{
		"/sys/class/infiniband": true, "/sys//class/./infiniband/rxe0/": true, "/sys/devices/virtual/infiniband_verbs/uverbs0": true,
		"/sys/class": false, "/sys/class/infiniband_mad": false, "/sys/class/infiniband/../net": false, "/sys/class/misc/tun": false,
		"/sys/devices/virtual/net/lo": false, "sys/class/infiniband": false,
	} {
		assert.Equal(t, want, covered(name), name)
	}
}

func TestCountersAreFreshWhenOpenedAndFollowAfterwards(t *testing.T) {
	const name = "/sys/class/infiniband/rxe1/ports/1/counters/port_xmit_packets"
	var sent atomic.Uint64
	tree := newTree(t, &sent)
	sent.Store(99)
	tree.Opening(name)
	file, err := os.Open(tree.Locate(name))
	require.NoError(t, err)
	defer file.Close()
	read := func() string {
		text := make([]byte, 32)
		n, _ := file.ReadAt(text, 0)
		return string(text[:n])
	}
	assert.Equal(t, "99\n", read())
	sent.Store(100)
	assert.Eventually(t, func() bool { return read() == "100\n" }, time.Minute, time.Millisecond)
}

func TestRemoveLeavesTheOtherDevice(t *testing.T) {
	tree := newTree(t, new(atomic.Uint64))
	tree.Remove(Device{Index: 0})
	for folder, want := range map[string][]string{
		"/dev/infiniband": {"rdma_cm", "uverbs1"}, "/sys/class/infiniband": {"rxe1"}, "/sys/devices/virtual/infiniband": {"rxe1"},
		"/sys/class/infiniband_verbs": {"abi_version", "uverbs1"},
	} {
		entries, err := os.ReadDir(tree.Locate(folder))
		require.NoError(t, err)
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		assert.Equal(t, want, names, folder)
	}
	assert.FileExists(t, tree.Locate(MarkerPath))
}
