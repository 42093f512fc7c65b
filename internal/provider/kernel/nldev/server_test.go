//go:build linux && (amd64 || arm64)

package nldev

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm/driver"
	"github.com/gorxe/gorxe/internal/engine/bridge"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/check/finding"
	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/kernel/ucma"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
	"github.com/gorxe/gorxe/internal/provider/queue"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

func newServer(t testing.TB) *Server {
	network, err := sim.New(sim.Config{})
	require.NoError(t, err)
	simulated, err := network.Open(rxe.Config{})
	require.NoError(t, err)
	e := bridge.Engine(simulated)
	service, err := driver.Of(e)
	require.NoError(t, err)
	doorbellPage, err := queue.NewDoorbellPage()
	require.NoError(t, err)
	verbs := uverbs.NewHost(doorbellPage, check.New(new(finding.Log), nil), func(error) {})
	t.Cleanup(func() {
		verbs.Close()
		require.NoError(t, simulated.Close())
	})
	description := sysfs.Device{Active: e.PortActive, Counters: func() []sysfs.Counter { return []sysfs.Counter{{Name: "sent_pkts"}} }}
	device, err := verbs.Add(e, [8]byte{})
	require.NoError(t, err)
	return &Server{Devices: []Device{{description, device, new(ucma.Port)}}, CM: ucma.New(ucma.Config{Service: service})}
}

// FuzzAnswer checks that no request that asks for an acknowledgement leaves its sender waiting.
// interop/testdata/host/netlink.py compares the errors with Linux's.
func FuzzAnswer(f *testing.F) {
	device := netlink.Number(attrDevice, uint32(0))
	for command := range commands {
		for _, body := range [][]byte{nil, device, device[:5], slices.Concat(device, thePort)} {
			f.Add(client+command, uint16(unix.NLM_F_REQUEST), body)
			f.Add(client+command, uint16(unix.NLM_F_REQUEST|unix.NLM_F_DUMP), body)
		}
	}
	server := newServer(f)
	f.Fuzz(func(t *testing.T, kind, flags uint16, body []byte) {
		server.Answer(body) // as a whole datagram, it need only do no harm
		answers := server.Answer(netlink.Message{NlMsghdr: unix.NlMsghdr{Type: kind, Flags: flags | unix.NLM_F_ACK, Seq: 7}, Body: body}.Encode())
		require.NotEmpty(t, answers)
		for i, m := range answers {
			require.EqualValues(t, 7, m.Seq)
			require.Equal(t, i == len(answers)-1, m.Type == unix.NLMSG_ERROR || m.Type == unix.NLMSG_DONE)
		}
	})
}
