package capture

import (
	"hash/maphash"
	"net/netip"
	"sync"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/trace"
)

// A Recorder saves each packet that its devices trace, once. A packet from one of them to
// another, or to itself, is traced at both ends, and is saved as it leaves, so that the
// capture has it even if it is lost. Its source does not tell it apart, since
// another program may send from the same address.
type Recorder struct {
	out  *Writer
	seed maphash.Seed

	mu      sync.Mutex
	devices int
	owners  map[[16]byte]int // which device has each address
	// These count the packets that have left and may arrive.
	// Some never do, so the older map is emptied when the recent one fills.
	recent, older map[arrival]int
}

// An arrival is a packet, by its fingerprint, at one device.
type arrival struct {
	fingerprint uint64
	device      int
}

// maxArriving is more packets than the devices have on their way to each other.
const maxArriving = 1 << 18

// NewRecorder returns a Recorder with no devices.
func NewRecorder(out *Writer) *Recorder {
	return &Recorder{out: out, seed: maphash.MakeSeed(), owners: map[[16]byte]int{}, recent: map[arrival]int{}, older: map[arrival]int{}}
}

// Add returns the tracer for a device that has these addresses.
func (r *Recorder) Add(addrs []netip.Addr) trace.Tracer {
	r.mu.Lock()
	defer r.mu.Unlock()
	device := r.devices
	r.devices++
	for _, addr := range addrs {
		r.owners[addr.As16()] = device
	}
	return func(e trace.Event) {
		if e.Packet != nil {
			r.record(device, &e)
		}
	}
}

func (r *Recorder) record(device int, e *trace.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, fromOurs := r.owners[e.Envelope.Src.As16()]
	receiver, toOurs := r.owners[e.Envelope.Dst.As16()]
	switch {
	case !fromOurs, !toOurs && !e.Envelope.Dst.IsMulticast():
	case e.Kind == trace.DropICRC: // one that arrives damaged is news, even if only its ICRC is
	case e.Kind != trace.PacketSent:
		key := arrival{r.fingerprint(e), device}
		expected := countDown(r.older, key) || countDown(r.recent, key)
		if expected {
			return
		}
	case toOurs:
		r.expect(arrival{r.fingerprint(e), receiver})
	default:
		for member := range r.devices {
			r.expect(arrival{r.fingerprint(e), member})
		}
	}
	r.out.WritePacket(e.Time, e.Envelope, e.Packet)
}

// fingerprint leaves out the ICRC, which changes if the link seals the packet again.
func (r *Recorder) fingerprint(e *trace.Event) uint64 {
	body := e.Packet[:max(0, len(e.Packet)-packet.ICRCLen)]
	return maphash.Bytes(r.seed, body) ^ maphash.Comparable(r.seed, [2][16]byte{e.Envelope.Src.As16(), e.Envelope.Dst.As16()})
}

func (r *Recorder) expect(key arrival) {
	if len(r.recent) == maxArriving {
		clear(r.older)
		r.recent, r.older = r.older, r.recent
	}
	r.recent[key]++
}

// countDown reports whether there was one to count.
func countDown(counts map[arrival]int, key arrival) bool {
	n := counts[key]
	if n > 1 {
		counts[key]--
	} else {
		delete(counts, key)
	}
	return n > 0
}
