package rsocket

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/testing/rxetest"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

// A byHand is a peer that a test plays with plain verbs. Its region starts with its table.
type byHand struct {
	*cm.Conn
	region *rxe.MR
	theirs hello
}

const handLen = 8 << 10

func (b *setup) dialByHand(change func(*hello)) (*byHand, error) {
	p := new(byHand)
	asLinux := func(a *rxe.Attr) { a.MinRNRTimer = 0 }
	address := b.listener.Addr().(*net.TCPAddr).AddrPort()
	conn, err := cm.Dial(b.Context(), rxetest.Must(b.client.AllocPD()), address, cm.Config{Adjust: asLinux, Prepare: func(c *cm.Conn) ([]byte, error) {
		p.region = rxetest.Must(c.RegMR(make([]byte, handLen), rxe.LocalWrite|rxe.RemoteWrite))
		h := hello{Version: version, Credits: 16, Table: extent{p.region.Remote(0), 3}, Buffer: extent{p.region.Remote(100), 100}}
		change(&h)
		require.NoError(b, c.QP().PostRecv(make([]rxe.RecvWR, 16)...))
		return binary.Append(nil, binary.BigEndian, h)
	}})
	if err != nil {
		return nil, err
	}
	p.Conn = conn
	p.theirs = rxetest.Must(parseHello(conn.PeerData()))
	return p, nil
}

func (p *byHand) write(m message, to rxe.Remote, length int) {
	_ = p.QP().PostSend(rxe.SendWR{Op: rxe.OpWriteImm, Imm: uint32(m), SGEs: []rxe.SGE{p.region.SGE(0, length)}, Remote: to})
}

func (p *byHand) data(claimed, length int) { p.write(message(claimed), p.theirs.Buffer.Remote, length) }

func (p *byHand) offer(entry int, e extent) {
	var raw [extentLen]byte
	e.put(binary.LittleEndian, raw[:])
	_ = p.QP().PostSend(rxe.SendWR{Op: rxe.OpWriteImm, Imm: uint32(kindCredit | 16), Inline: raw[:], Remote: p.theirs.Table.Add(entry * extentLen)})
}

func (b *setup) requireWorking(client, server net.Conn) {
	rxetest.Must(io.WriteString(client, "unharmed"))
	require.NoError(b, client.Close())
	require.Equal(b, "unharmed", string(rxetest.Must(io.ReadAll(server))))
}

func TestBadHelloIsRejected(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		for i, change := range []func(*hello){
			func(h *hello) { h.Version = 2 },
			func(h *hello) { h.Credits = 0 },
			func(h *hello) { h.Table.Length = 1 },
			func(h *hello) { h.Buffer.Length = 0 },
			func(h *hello) { h.Buffer.Addr = 1<<64 - 8 },
		} {
			require.ErrorIs(b, errorOf(b.dialByHand(change)), syscall.ECONNREFUSED, i)
		}
		b.requireWorking(b.connect())
	})
}

func TestBadMessageEndsOnlyItsConnection(t *testing.T) {
	for want, misbehave := range map[string]func(*byHand){
		"announced 9 bytes":        func(p *byHand) { p.data(9, 8) },
		"offered room for 0":       func(p *byHand) { p.data(4096, 4096); p.data(1, 1) },
		"credits from 16 to 17":    func(p *byHand) { p.write(kindCredit|17, rxe.Remote{}, 0) },
		"credits from 16 to 15":    func(p *byHand) { p.write(kindCredit|15, rxe.Remote{}, 0) },
		"8 bytes to our table":     func(p *byHand) { p.write(kindCredit|16, p.theirs.Table.Remote, 8) },
		"a buffer of 0 bytes":      func(p *byHand) { p.offer(1, extent{}) },
		"not yet full":             func(p *byHand) { p.offer(1, extent{Length: 1}); p.offer(0, extent{Length: 1}) },
		"unknown message 0xc00000": func(p *byHand) { p.write(6<<29, rxe.Remote{}, 0) },
		"iWARP":                    func(p *byHand) { _ = p.QP().PostSend(rxe.SendWR{Op: rxe.OpSend}) },
		"remote access error":      func(p *byHand) { p.write(8, p.theirs.Buffer.Add(4090), 8) },
		"after the end":            func(p *byHand) { p.write(shutdown, rxe.Remote{}, 0); p.data(1, 1) },
	} {
		t.Run(want, func(t *testing.T) {
			virtually(t, Config{ReadBuffer: 4096}, func(b *setup) {
				client, server := b.connect()
				peer := rxetest.Must(b.dialByHand(func(*hello) {}))
				conn := rxetest.Must(b.listener.Accept())
				misbehave(peer)
				time.Sleep(time.Second)
				require.ErrorContains(b, errorOf(conn.Write([]byte("x"))), want)
				require.Error(b, peer.Err(), "the peer is told")
				b.requireWorking(client, server)
			})
		})
	}
}

func TestOffersGoRoundThePeersTableInItsByteOrder(t *testing.T) {
	virtually(t, Config{ReadBuffer: 4096}, func(b *setup) {
		peer := rxetest.Must(b.dialByHand(func(h *hello) { h.Flags = flagBigEndian }))
		conn := rxetest.Must(b.listener.Accept())
		next := peer.theirs.Buffer
		for _, entry := range []int{1, 2, 0, 1} {
			require.EqualValues(b, kindCredit, message(rxetest.Must(peer.CQ().Wait(b.Context())).Imm).kind())
			full := next
			next = parseExtent(binary.BigEndian, peer.region.Bytes()[entry*extentLen:])
			require.EqualValues(b, 2048, next.Length)
			require.NotEqual(b, full.Addr, next.Addr)
			peer.write(2048, full.Remote, 2048)
			rxetest.Must(io.ReadFull(conn, make([]byte, 2048)))
		}
	})
}

func TestDialerCannotPutOffTheNewsOfItsDeath(t *testing.T) {
	for _, code := range []mad.Timeout{0, 31} {
		synctest.Test(t, func(t *testing.T) {
			network := rxetest.Must(sim.New(sim.Config{Concurrent: true}))
			b := newSetup(t, Config{}, func() (*rxe.Device, error) { return network.Open(rxe.Config{}) })
			network.Intercept(func(sent sim.Packet) fault.Action {
				var p packet.Packet
				if p.Decode(bytes.Clone(sent.Data)) != nil || p.DestQP != packet.GSIQPN {
					return 0
				}
				m := rxetest.Must(mad.Parse(p.Payload))
				request, ok := m.Message.(*mad.REQ)
				if !ok {
					return 0
				}
				request.Primary.ACKTimeout = code
				p.SetPayload(m.Append(nil))
				roce := p.Append(nil)
				sent.Envelope.Seal(roce)
				network.After(0, func() { network.Inject(sent.Envelope, roce) })
				return fault.Drop
			})
			_, server := b.connect()
			require.NoError(t, b.client.SetFaults(fault.Spec{CutAfter: 1}))
			require.NoError(t, server.SetReadDeadline(time.Now().Add(20*time.Second)))
			require.ErrorIs(t, errorOf(server.Read(make([]byte, 1))), syscall.ETIMEDOUT)
		})
	}
}

func TestCloseGivesUpOnAPeerThatPostsNoReceives(t *testing.T) {
	virtually(t, Config{}, func(b *setup) {
		rxetest.Must(b.dialByHand(func(h *hello) { h.Credits = 100 }))
		conn := rxetest.Must(b.listener.Accept())
		for range 20 {
			rxetest.Must(conn.Write([]byte("x")))
		}
		start := time.Now()
		require.NoError(b, conn.Close())
		require.ErrorContains(b, b.server.Close(), "the end of the stream is lost")
		require.Equal(b, linger, time.Since(start))
	})
}

// A move is one thing that FuzzPeer's peer does.
type move struct {
	Kind    uint8
	Message message
	Offset  int16
	Length  uint16
}

// FuzzPeer changes a sound hello by the first bytes, and plays the rest as moves against an echo server.
// Whatever they are, the server's calls return, and another connection goes on.
func FuzzPeer(f *testing.F) {
	helloLen, moveLen := binary.Size(hello{}), binary.Size(move{})
	sound := []move{{0, 100, 0, 100}, {1, 0, 200, 500}, {0, 50, 100, 50}, {2, kindCredit | 17, 0, 0}, {2, shutdown, 0, 0}}
	for n := range len(sound) + 1 {
		f.Add(rxetest.Must(binary.Append(make([]byte, helloLen), binary.BigEndian, sound[:n])))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		if len(input) < helloLen || len(input) > helloLen+64*moveLen {
			return
		}
		virtually(t, Config{ReadBuffer: 4096, WriteBuffer: 4096}, func(b *setup) {
			client, server := b.connect()
			defer b.requireWorking(client, server)
			peer, err := b.dialByHand(func(h *hello) {
				raw := rxetest.Must(binary.Append(nil, binary.BigEndian, h))
				for i := range raw {
					raw[i] ^= input[i]
				}
				rxetest.Must(binary.Decode(raw, binary.BigEndian, h))
			})
			if err != nil {
				require.ErrorIs(b, err, syscall.ECONNREFUSED)
				return
			}
			conn := rxetest.Must(b.listener.Accept())
			echoed, written := make(chan int64), int64(0)
			go func() {
				n, _ := io.Copy(conn, conn)
				echoed <- n
			}()
			for raw := range slices.Chunk(input[helloLen:], moveLen) {
				var m move
				if _, err := binary.Decode(raw, binary.BigEndian, &m); err == nil {
					written += peer.play(m)
					time.Sleep(time.Millisecond)
				}
			}
			require.NoError(b, peer.Close())
			require.LessOrEqual(b, <-echoed, written)
			_ = conn.Close()
		})
	})
}

// play makes a move, and returns how many bytes it wrote.
func (p *byHand) play(m move) int64 {
	length := int(m.Length) % handLen
	switch m.Kind % 3 {
	case 0:
		p.write(m.Message, p.theirs.Buffer.Add(int(m.Offset)), length)
	case 1:
		p.offer(int(m.Message+1)%4, extent{p.region.Remote(int(m.Offset)), uint32(m.Length)})
	case 2:
		p.write(m.Message, p.theirs.Table.Add(int(m.Offset)), length)
	}
	return int64(length)
}
