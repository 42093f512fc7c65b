package stream

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/gorxe/gorxe/internal/link"
	"github.com/gorxe/gorxe/packet"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	own, peer       = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	own6, peer6     = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
	ownMAC, peerMAC = net.HardwareAddr{2, 0, 192, 0, 2, 1}, net.HardwareAddr{2, 0, 0, 0, 0, 2}
)

const patience = time.Minute

// A rig is a link, and the socket of a testbench that the test plays by hand.
type rig struct {
	*testing.T
	link *Link
	conn net.Conn
}

func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "s") // t.TempDir may be too long for a socket
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "s")
}

func open(text string) (*Link, error) {
	spec, err := Parse(text)
	if err != nil {
		return nil, err
	}
	return Open(spec, link.Config{Addrs: []netip.Addr{own, own6}})
}

func newRig(t *testing.T, options string) *rig {
	l, err := open("stream:" + socketPath(t) + options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	r := &rig{T: t, link: l}
	r.connect()
	return r
}

func (r *rig) connect() {
	conn, err := net.Dial(r.link.spec.Network, r.link.spec.Address)
	require.NoError(r, err)
	require.NoError(r, conn.SetDeadline(time.Now().Add(patience)))
	r.Cleanup(func() { conn.Close() })
	r.conn = conn
}

func (r *rig) write(b []byte) {
	_, err := r.conn.Write(b)
	require.NoError(r, err)
}

func (r *rig) read(n int) []byte {
	b := make([]byte, n)
	_, err := io.ReadFull(r.conn, b)
	require.NoError(r, err)
	return b
}

func (r *rig) put(frame []byte)   { r.write(appendFrame(nil, frame)) }
func (r *rig) get() []byte        { return r.read(int(be.Uint32(r.read(4)))) }
func (r *rig) stopAt(ns uint64)   { r.write(appendControl(nil, wordTime, ns)) }
func (r *rig) now() time.Duration { return r.link.Now().Sub(epoch) }

func (r *rig) expectControl(word uint32, value uint64) {
	r.Helper()
	require.Equal(r, appendControl(nil, word, value), r.read(12))
}

func (r *rig) until(done func() bool) {
	r.Helper()
	require.Eventually(r, done, patience, time.Millisecond)
}

func (r *rig) send(e packet.Envelope, roce []byte) error {
	batch, sender := link.NewBatch(1, len(roce)), r.link.NewSender()
	batch.AddBytes(&e, roce)
	sender.Seal(batch)
	_, err := sender.Send(batch)
	return err
}

func (r *rig) receive() link.Datagram {
	r.link.Wait(time.Now().Add(patience))
	got := r.link.Receive()
	require.Len(r, got, 1)
	return got[0]
}

func sendOnly(payload int) []byte {
	p := packet.Packet{BTH: packet.BTH{Opcode: packet.RCSendOnly, DestQP: 7}}
	p.SetPayload(bytes.Repeat([]byte{0xa5}, payload))
	return p.Append(nil)
}

func serialize(all ...gopacket.SerializableLayer) []byte {
	b := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...); err != nil {
		panic(err)
	}
	return b.Bytes()
}

// fromPeer has gopacket build a frame, with a UDP checksum.
func fromPeer(roce []byte) []byte {
	ip := &layers.IPv4{Version: 4, TTL: 9, Id: 77, Protocol: layers.IPProtocolUDP, SrcIP: peer.AsSlice(), DstIP: own.AsSlice()}
	udp := &layers.UDP{SrcPort: 0xc001, DstPort: packet.Port}
	_ = udp.SetNetworkLayerForChecksum(ip)
	return serialize(&layers.Ethernet{SrcMAC: peerMAC, DstMAC: ownMAC, EthernetType: layers.EthernetTypeIPv4}, ip, udp, gopacket.Payload(roce))
}

func arpFromPeer(operation uint16, target netip.Addr) []byte {
	return serialize(&layers.Ethernet{SrcMAC: peerMAC, DstMAC: layers.EthernetBroadcast, EthernetType: layers.EthernetTypeARP}, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: peerMAC, SourceProtAddress: peer.AsSlice(), DstHwAddress: make([]byte, 6), DstProtAddress: target.AsSlice(),
	})
}

func layer[L gopacket.Layer](t testing.TB, frame []byte) L {
	t.Helper()
	for _, l := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Layers() {
		if found, ok := l.(L); ok {
			return found
		}
	}
	var none L
	t.Errorf("no %T in % x", none, frame)
	return none
}

func TestReceiveShowsTheTrueHeaderWithoutEthernetsPadding(t *testing.T) {
	r, frame := newRig(t, ""), fromPeer(sendOnly(0))
	require.Len(t, frame, minFrame)
	for _, b := range appendFrame(nil, frame) { // a stream may cut a message anywhere
		r.write([]byte{b})
	}
	got := r.receive()
	require.Equal(t, packet.Envelope{Src: peer, Dst: own, SrcPort: 0xc001, HopLimit: 9, ID: 77, MayFragment: true}, got.Envelope)
	require.Equal(t, sendOnly(0), got.Data)
}

func TestPacketsWaitForARP(t *testing.T) {
	r := newRig(t, "")
	require.NoError(t, r.send(packet.Envelope{Src: own, Dst: peer}, sendOnly(0)))
	require.Equal(t, peer.AsSlice(), layer[*layers.ARP](t, r.get()).DstProtAddress)
	require.Contains(t, r.link.Trouble(), "peer-mac=")

	r.put(arpFromPeer(layers.ARPReply, own))
	frame := r.get()
	require.Len(t, frame, minFrame)
	require.Equal(t, peerMAC, layer[*layers.Ethernet](t, frame).DstMAC)
	e, roce, err := packet.ParseEnvelope(frame[headerLen:])
	require.NoError(t, err)
	require.True(t, e.Verify(roce))
	require.Empty(t, r.link.Trouble())
}

func TestAnswersARPForItsOwnAddressOnly(t *testing.T) {
	r := newRig(t, ",mac=02:11:22:33:44:55")
	r.put(arpFromPeer(layers.ARPRequest, peer.Next()))
	r.put(arpFromPeer(layers.ARPRequest, own))
	reply := layer[*layers.ARP](t, r.get())
	require.EqualValues(t, layers.ARPReply, reply.Operation)
	require.Equal(t, own.AsSlice(), reply.SourceProtAddress)
	require.Equal(t, []byte{2, 0x11, 0x22, 0x33, 0x44, 0x55}, reply.SourceHwAddress)
}

func TestNeighbourDiscovery(t *testing.T) {
	r := newRig(t, "")
	require.NoError(t, r.send(packet.Envelope{Src: own6, Dst: peer6}, sendOnly(4)))
	ask := r.get()
	require.Equal(t, "33:33:ff:00:00:02", layer[*layers.Ethernet](t, ask).DstMAC.String())
	require.Equal(t, "ff02::1:ff00:2", layer[*layers.IPv6](t, ask).DstIP.String())
	require.EqualValues(t, peer6.AsSlice(), layer[*layers.ICMPv6NeighborSolicitation](t, ask).TargetAddress)

	// The peer's own question tells its address as well as an answer would.
	other := newEthernet(Spec{MAC: peerMAC}, []netip.Addr{peer6}, r.put)
	other.ask(own6)
	answer := layer[*layers.ICMPv6NeighborAdvertisement](t, r.get())
	require.True(t, answer.Solicited())
	require.EqualValues(t, ownMAC, answer.Options[0].Data)
	require.Equal(t, peerMAC, layer[*layers.Ethernet](t, r.get()).DstMAC)
}

func TestFixedMACAndMulticastNeedNoARP(t *testing.T) {
	r, group := newRig(t, ",peer-mac=02:00:00:00:00:09"), netip.MustParseAddr("239.129.2.3")
	for to, mac := range map[netip.Addr]string{peer: "02:00:00:00:00:09", group: "01:00:5e:01:02:03"} {
		require.NoError(t, r.send(packet.Envelope{Src: own, Dst: to}, sendOnly(4)))
		require.Equal(t, mac, layer[*layers.Ethernet](t, r.get()).DstMAC.String())
	}
	require.ErrorIs(t, r.send(packet.Envelope{Src: own, Dst: peer}, sendOnly(defaultMTU)), syscall.EMSGSIZE)
}

func TestSaysWhyItDroppedAFrame(t *testing.T) {
	changed := func(at int, to ...byte) []byte {
		frame := fromPeer(sendOnly(8))
		copy(frame[at:], to)
		return frame
	}
	elsewhere := packet.Envelope{Src: peer, Dst: peer.Next()}
	for says, frame := range map[string][]byte{
		"too few":              {1, 2, 3},
		"mac=":                 changed(5, 0x77),
		"VLAN":                 changed(12, 0x81, 0),
		"EtherType is 0x8915":  changed(12, 0x89, 0x15),
		"not UDP to port 4791": changed(36, 0, 53),
		"lengths disagree":     changed(17, 48),
		"the frame holds 50":   fromPeer(sendOnly(8))[:64],
		"header checksum":      changed(22, 10),
		"UDP checksum":         changed(54, 0),
		"mtu=4200":             fromPeer(sendOnly(defaultMTU)),
		"--addr":               append(elsewhere.AppendHeaders(changed(0)[:headerLen], 16), sendOnly(0)...),
	} {
		r := newRig(t, "")
		r.put(frame)
		r.put(fromPeer(sendOnly(4)))
		require.Equal(t, sendOnly(4), r.receive().Data, says)
		require.Contains(t, r.link.Trouble(), says)
	}
}

func TestBarePacketsHaveNoICRC(t *testing.T) {
	r, roce, far := newRig(t, ",bth"), sendOnly(5), netip.MustParseAddr("2001:db8::99")
	bare := roce[:len(roce)-packet.ICRCLen]
	_, _ = r.link.PathMTU(own6, far)
	require.NoError(t, r.send(packet.Envelope{Src: own6, Dst: far}, roce))
	require.Equal(t, bare, r.get())
	r.put(bare)
	got := r.receive()
	require.Equal(t, []netip.Addr{far, own6}, []netip.Addr{got.Envelope.Src, got.Envelope.Dst})
	require.True(t, got.Envelope.Verify(got.Data))
}

func TestTimePassesOnlyAsTheTestbenchSays(t *testing.T) {
	r := newRig(t, ",clock,bth")
	r.stopAt(100)
	require.NoError(t, r.link.Await(t.Context()))
	require.EqualValues(t, 100, r.now())

	r.link.Reset(5)
	require.NoError(t, r.send(packet.Envelope{Src: own, Dst: peer}, sendOnly(0)))
	r.link.Wait(epoch.Add(900))
	r.expectControl(wordReset, 5)
	r.get()
	r.expectControl(wordRun, 900)
	r.put(sendOnly(4))
	r.link.Wait(epoch.Add(900))
	require.Empty(t, r.link.Receive(), "a frame has no time until the testbench stops")
	r.stopAt(400)
	r.until(func() bool { return r.now() == 400 })
	require.Len(t, r.link.Receive(), 1)

	// A simulator that is started again counts from 0, and gorxe's time goes on.
	r.conn.Close()
	r.connect()
	r.stopAt(0)
	r.until(func() bool {
		r.link.mu.Lock()
		defer r.link.mu.Unlock()
		return r.link.testbench.offset == 400
	})
	r.link.Wait(epoch.Add(time.Hour))
	r.expectControl(wordRun, uint64(longestRun))
	r.stopAt(30)
	r.until(func() bool { return r.now() == 430 })
}

func TestATestbenchRunsFreeWithoutTheClockOption(t *testing.T) {
	r := newRig(t, "")
	r.stopAt(0)
	r.expectControl(wordRun, runFree)
}

func TestAnEndThatBreaksTheProtocolIsSentAway(t *testing.T) {
	for says, play := range map[string]func(*rig){
		"most significant first": func(r *rig) { r.write([]byte{60, 0, 0, 0}) },
		"before its time":        func(r *rig) { r.put(fromPeer(sendOnly(0))) },
		"send nanoseconds":       func(r *rig) { r.stopAt(1 << 63) },
		"twice":                  func(r *rig) { r.stopAt(1); r.stopAt(2) },
		"went back from 9 to 8": func(r *rig) {
			r.stopAt(9)
			require.NoError(r, r.link.Await(r.Context()))
			r.link.Wait(time.Time{})
			r.stopAt(8)
		},
	} {
		r := newRig(t, ",clock")
		play(r)
		r.until(func() bool { return r.link.Err() != nil })
		require.ErrorContains(t, r.link.Await(t.Context()), says)
	}
}

func TestAFloodIsBoundedAndCounted(t *testing.T) {
	r := newRig(t, ",bth")
	r.write(bytes.Repeat(appendFrame(nil, sendOnly(0)), maxInbox+3))
	r.stopAt(0)
	r.expectControl(wordRun, runFree)
	received := 0
	for got := r.link.Receive(); len(got) > 0; got = r.link.Receive() {
		received += len(got)
	}
	require.Equal(t, maxInbox, received)
	r.put(sendOnly(0))
	require.Equal(t, 3, r.receive().Overflowed)
}

func TestCloseDeliversWhatWasSent(t *testing.T) {
	path := socketPath(t)
	l, err := open("stream:" + path + ",bth")
	require.NoError(t, err)
	r := &rig{T: t, link: l}
	r.connect()
	require.NoError(t, l.Await(t.Context()))
	require.NoError(t, r.send(packet.Envelope{Src: own, Dst: peer}, sendOnly(4)))
	require.NoError(t, l.Close())
	require.Len(t, r.get(), packet.BTHLen+4)
	require.NoFileExists(t, path)
}

func TestOnlyADeadSocketIsReplaced(t *testing.T) {
	path := socketPath(t)
	require.NoError(t, os.WriteFile(path, []byte("mine"), 0o600))
	_, err := open("stream:" + path)
	require.ErrorContains(t, err, "not a socket")
	require.NoError(t, os.Remove(path))

	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	dead.SetUnlinkOnClose(false)
	require.NoError(t, dead.Close())
	l, err := open("stream:" + path)
	require.NoError(t, err)
	defer l.Close()

	_, err = open("stream:" + path)
	require.ErrorIs(t, err, link.ErrAddrInUse)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, l.Await(ctx), "no simulator has connected", "the second link's look at the socket is no call")
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Spec{
		"stream:s":                     {Network: "unix", Address: "s", MTU: defaultMTU},
		`stream:C:\sim\s,clock`:        {Network: "unix", Address: `C:\sim\s`, MTU: defaultMTU, Clock: true},
		"stream:localhost:9,mtu=1500":  {Network: "tcp", Address: "127.0.0.1:9", MTU: 1500},
		"stream:[::1]:9,bth,reset,bth": {Network: "tcp", Address: "[::1]:9", MTU: defaultMTU, Bare: true, Reset: true},
	} {
		got, err := Parse(text)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for text, says := range map[string]string{
		"stream": "names no socket", "stream:,clock": "names no socket",
		"stream:192.0.2.1:9": "loopback", "stream::9": "loopback", "stream:tcp:9": "127.0.0.1:", "stream:127.0.0.1:0": "port",
		"stream:s,clok": "they are bth, clock", "stream:s,clock=0": "no option", "stream:s,mtu=100": "576",
		"stream:s,mac=01:00:00:00:00:01": "unicast", "stream:s,peer-mac": "MAC", "stream:s,bth,mac=02:00:00:00:00:01": "leave out",
		"stream:" + string(bytes.Repeat([]byte{'s'}, 104)): "shorter",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, says, text)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(fromPeer(sendOnly(5)))
	f.Add(arpFromPeer(layers.ARPRequest, own))
	other := newEthernet(Spec{MAC: peerMAC, PeerMAC: ownMAC}, []netip.Addr{peer6}, func(frame []byte) { f.Add(bytes.Clone(frame)) })
	other.ask(own6)
	other.send(&packet.Envelope{Src: peer6, Dst: own6}, sendOnly(3))
	f.Fuzz(func(t *testing.T, frame []byte) {
		n := newEthernet(Spec{MTU: defaultMTU}, []netip.Addr{own, own6}, func(answer []byte) { require.GreaterOrEqual(t, len(answer), minFrame) })
		if e, roce, ok := n.receive(frame); ok {
			require.Contains(t, n.addrs, e.Dst)
			require.Less(t, len(roce), defaultMTU)
		}
	})
}
