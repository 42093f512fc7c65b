package main

import (
	"bytes"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/gopacket/pcapgo"
	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/internal/testing/testnet"
	"github.com/gorxe/gorxe/internal/tool/cluster"
	"github.com/gorxe/gorxe/internal/tool/usage"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/trace"
)

// openCluster opens the devices that gorxe run would, for flags that are split at spaces.
func openCluster(t *testing.T, line string, stderr io.Writer) (*cluster.Cluster, error) {
	var f clusterFlags
	cmd := new(cobra.Command)
	cmd.SetErr(stderr)
	f.register(cmd.Flags())
	require.NoError(t, cmd.ParseFlags(strings.Fields(line)))
	cmd.SetContext(t.Context())
	if err := f.settle(cmd); err != nil {
		return nil, err
	}
	return f.open(cmd, netip.Addr{})
}

func TestClusterAddresses(t *testing.T) {
	for line, want := range map[string]string{
		"--private":                             "127.0.0.1",
		"--private-net --devices 3":             "127.0.0.1,127.0.0.2,127.0.0.3",
		"--private --devices 2 --addr fd00::ff": "fd00::ff,fd00::100",
		"--private --addr 10.0.0.1,10.0.1.1":    "10.0.0.1,10.0.1.1",
	} {
		c, err := openCluster(t, line, io.Discard)
		require.NoError(t, err, line)
		require.Equal(t, want, new(addrList(c.Addrs())).String())
		c.Discard()
	}
}

func TestClusterRefusesWhatMakesNoSense(t *testing.T) {
	pcap := filepath.Join(t.TempDir(), "never.pcap")
	for line, says := range map[string]string{
		"--devices 0":                                               "from 1 to 16",
		"--devices 17":                                              "from 1 to 16",
		"--devices 3 --addr 10.0.0.1,10.0.0.2":                      "one for each device",
		"--addr 10.0.0.1,::ffff:10.0.0.1":                           "twice",
		"--devices 2 --addr 255.255.255.255":                        "too few addresses",
		"--devices 2 --addr 223.255.255.255":                        "unicast",
		"--link raw":                                                "leave out --link",
		"--faults rxe1:down=1s":                                     "no device rxe1, only rxe0",
		"--devices 2 --faults rxe2:down=1s --faults loss=1%":        "only rxe0, rxe1",
		"--devices 2 --faults rxe0:up=1s --faults rxe1:fatal=1s":    "earlier down",
		"--devices 2 --faults rxe0:down=1s --faults rxe1:up=2s":     "earlier down",
		"--devices 2 --faults rxe0:down=2s,up=3s --faults fatal=1s": "never comes back",
		"--faults-in down=1s":                                       "give them in its --faults",
		"--faults-in down=1s --faults-in loss=1%":                   "give them in its --faults",
		"--faults rxe1:down=1s --faults loss=1%":                    "no device rxe1",
		"--faults up=1s --faults loss=1%":                           "earlier down",
		"--devices 2 --faults rxe0:down=1 --faults rxe1:down=1s":    "with its unit",
		"--faults-in loss=2":                                        "--faults-in: bad fault spec",
	} {
		_, err := openCluster(t, "--private --pcap "+pcap+" "+line, io.Discard)
		require.ErrorContains(t, err, says, line)
		require.True(t, usage.Is(err), line)
		require.NoFileExists(t, pcap, line)
	}
}

func TestFaultGoesToTheDeviceThatItNames(t *testing.T) {
	c, err := openCluster(t, "--private --devices 3 --faults rxe1:up=1h --faults rxe1:down=0s --faults RXE2:fatal=0s", io.Discard)
	require.NoError(t, err)
	defer c.Discard()
	for i, want := range [][]rxe.EventKind{nil, {rxe.EventPortError}, {rxe.EventDeviceFatal}} {
		require.Equal(t, want, (&rxetest.Host{Device: c.Devices[i]}).Events())
	}
}

func TestClusterCaptureHasEachPacketOnce(t *testing.T) {
	public := addrList{testnet.Addr(t), testnet.Addr(t)}
	for _, line := range []string{"--private --devices 2", "--addr " + public.String()} {
		var stderr sharedText
		pcap := filepath.Join(t.TempDir(), "all.pcap")
		c, err := openCluster(t, line+" --stats --trace --pcap "+pcap, &stderr)
		require.NoError(t, err)
		a, b := rxetest.NewHost(t, c.Devices[0], 1<<16), rxetest.NewHost(t, c.Devices[1], 1<<16)
		rxetest.Connect(t, a.QP, b.QP)
		b.Receive(1, 0, 1<<16)
		a.Do(rxe.SendWR{Op: rxe.OpSend, SGEs: a.SGEs(0, 1<<16)})
		b.Expect(rxe.StatusSuccess)
		c.Finish(&err)
		require.NoError(t, err)

		sent := map[netip.Addr]uint64{}
		for _, d := range c.Devices {
			sent[d.Addr()] = d.Counters()[trace.PacketSent]
		}
		require.Equal(t, sent, packetsBySource(t, pcap), line)
		require.Regexp(t, `(?m)^rxe1: +[0-9.]+ .*SEND`, stderr.String())
		require.Regexp(t, `(?m)^rxe0: sent_pkts +\d+$`, stderr.String())
	}
}

func packetsBySource(t *testing.T, pcap string) map[netip.Addr]uint64 {
	reader, err := pcapgo.NewReader(bytes.NewReader(rxetest.Must(os.ReadFile(pcap))))
	require.NoError(t, err)
	counts := map[netip.Addr]uint64{}
	for {
		frame, _, err := reader.ReadPacketData()
		if err != nil {
			require.ErrorIs(t, err, io.EOF)
			return counts
		}
		const source = 14 + 12
		counts[netip.AddrFrom4([4]byte(frame[source:]))]++
	}
}

func TestFaultsInReachAnyCommand(t *testing.T) {
	require.Contains(t, commandOutput(t, 0, "demo", "--sim", "--faults-in", "drop=write:2"), "dropped on arrival")
}
