package rxe

import (
	"hash/maphash"
	"net/netip"

	"github.com/gorxe/gorxe/internal/link/capture"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A recorder saves each packet that a device traces, once. A packet that the
// device sends to itself is traced twice, and is saved as it leaves, so that the
// capture has it even if it is lost. Its source does not tell it apart, since
// another program may send from the same address.
type recorder struct {
	out  *capture.Writer
	own  map[[16]byte]bool // the device's addresses
	seed maphash.Seed
	// These count the packets that have left and may come back, by fingerprint.
	// Some never do, so the older map is emptied when the recent one fills.
	recent, older map[uint64]int
}

// maxReturning is more packets than a device has on their way to itself.
const maxReturning = 1 << 18

func newRecorder(out *capture.Writer, addrs []netip.Addr) *recorder {
	r := &recorder{out: out, own: map[[16]byte]bool{}, seed: maphash.MakeSeed(), recent: map[uint64]int{}, older: map[uint64]int{}}
	for _, addr := range addrs {
		r.own[addr.As16()] = true
	}
	return r
}

// record is a trace.Tracer.
func (r *recorder) record(e trace.Event) {
	if e.Packet == nil {
		return
	}
	src, dst := e.Envelope.Src, e.Envelope.Dst
	// One that comes back damaged is news, even if only its ICRC is.
	if r.own[src.As16()] && (r.own[dst.As16()] || dst.IsMulticast()) && e.Kind != trace.DropICRC {
		key := r.fingerprint(&e)
		switch {
		case e.Kind == trace.PacketSent:
			r.expect(key)
		case r.older[key] > 0:
			countDown(r.older, key)
			return
		case r.recent[key] > 0:
			countDown(r.recent, key)
			return
		}
	}
	r.out.WritePacket(e.Time, e.Envelope, e.Packet)
}

// fingerprint leaves out the ICRC, which changes if the link seals the packet again.
func (r *recorder) fingerprint(e *trace.Event) uint64 {
	body := e.Packet[:max(0, len(e.Packet)-packet.ICRCLen)]
	return maphash.Bytes(r.seed, body) ^ maphash.Comparable(r.seed, [2][16]byte{e.Envelope.Src.As16(), e.Envelope.Dst.As16()})
}

func (r *recorder) expect(key uint64) {
	if len(r.recent) == maxReturning {
		clear(r.older)
		r.recent, r.older = r.older, r.recent
	}
	r.recent[key]++
}

func countDown(counts map[uint64]int, key uint64) {
	counts[key]--
	if counts[key] == 0 {
		delete(counts, key)
	}
}
