package learn

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/internal/draw/ladder"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/rxe/sim"
)

// Faults says what the network does to packets, which are numbered from 1 as they are sent.
type Faults map[int]fault.Action

const maxFaults = 32

type harm struct {
	action           fault.Action
	name, label, key string
}

var harms = []harm{{fault.Drop, "drop", "Drop", "d"}, {fault.Duplicate, "duplicate", "Duplicate", "u"}, {fault.Corrupt, "corrupt", "Corrupt", "c"}}

func harmOf(action fault.Action) harm {
	return harms[slices.IndexFunc(harms, func(h harm) bool { return h.action == action })]
}

func parseFaults(text string) (Faults, error) {
	faults := Faults{}
	for item := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		name, digits, _ := strings.Cut(item, ":")
		number, err := strconv.Atoi(digits)
		i := slices.IndexFunc(harms, func(h harm) bool { return h.name == name })
		switch {
		case err != nil || number < 1 || i < 0:
			return nil, fmt.Errorf("the list of faults has %q; give drop, duplicate or corrupt and a packet's number, as in drop:2", item)
		case faults[number] != 0 && faults[number] != harms[i].action:
			return nil, fmt.Errorf("the list of faults has two for packet %d; keep one", number)
		}
		faults[number] = harms[i].action
	}
	if len(faults) > maxFaults {
		return nil, fmt.Errorf("a run may have %d faults at most; go back and undo some", maxFaults)
	}
	return faults, nil
}

func (f Faults) numbers() []int { return slices.Sorted(maps.Keys(f)) }

func (f Faults) String() string {
	var items []string
	for _, number := range f.numbers() {
		items = append(items, fmt.Sprintf("%s:%d", harmOf(f[number]).name, number))
	}
	return strings.Join(items, ",")
}

// toggled returns the faults with one added or, if it is there, removed.
func (f Faults) toggled(number int, action fault.Action) Faults {
	faults := maps.Clone(f)
	faults[number] = action
	if f[number] == action {
		delete(faults, number)
	}
	return faults
}

// An identity is what makes a packet the same one in two runs. Its number will
// not do, since any change before it moves that.
type identity struct {
	from      ladder.Side
	transport packet.Transport
	operation packet.Operation
	nak       bool
	psn       packet.PSN
	cm        string // the kind of CM message, whose PSN means nothing
	repeats   int    // how many packets before it were alike in all of the above
}

// identify returns the identity of the next packet to be sent.
func (s *stage) identify(from ladder.Side, p *packet.Packet) identity {
	id := identity{from: from, transport: p.Opcode.Transport(), operation: p.Opcode.Operation(), psn: p.PSN}
	id.nak = p.Opcode == packet.RCAck && !p.AETH.Syndrome.IsAck()
	if p.DestQP == packet.GSIQPN {
		id.psn = 0
		id.cm = ladder.Label(p, 0)
	}
	repeats := s.alike[id]
	s.alike[id]++
	id.repeats = repeats
	return id
}

// An aim is a fault that waits for its packet.
type aim struct {
	action fault.Action
	name   string // of the packet
	hits   func(number int, id identity) bool
}

// byNumber aims each fault at whichever packet gets its number.
func (f Faults) byNumber() (aims []aim) {
	for _, number := range f.numbers() {
		aims = append(aims, aim{f[number], fmt.Sprint("packet ", number), func(n int, _ identity) bool { return n == number }})
	}
	return aims
}

// asIn aims each fault at the packet that had its number in an earlier run.
func (f Faults) asIn(earlier *Run) []aim {
	aims := f.byNumber()
	for i, number := range f.numbers() {
		aims[i].hits = func(int, identity) bool { return false }
		if number <= len(earlier.packets) {
			p := earlier.packets[number-1]
			aims[i].name = fmt.Sprintf("packet like the earlier “%s”", strings.Join(strings.Fields(p.label), " "))
			aims[i].hits = func(_ int, id identity) bool { return id == p.identity }
		}
	}
	return aims
}

// fate chooses what the network will do to the next packet to be sent.
func (s *stage) fate(id identity) fault.Action {
	number := len(s.run.packets) + 1
	i := slices.IndexFunc(s.aims, func(a aim) bool { return a.hits(number, id) })
	if i < 0 {
		return 0
	}
	action := s.aims[i].action
	s.run.settings.Faults[number] = action
	s.aims = slices.Delete(s.aims, i, i+1)
	return action
}

// intercept carries out the fate that a packet was given when it was traced.
// The network would corrupt any bit, so the stage does that itself.
func (s *stage) intercept(p sim.Packet) fault.Action {
	action := s.run.settings.Faults[p.Number]
	if action != fault.Corrupt {
		return action
	}
	damaged := flipped(p.Data)
	s.network.After(s.latency, func() { s.network.Inject(p.Envelope, damaged) })
	return fault.Drop
}

// flipped returns a packet with the last bit of its PSN changed: one that every packet has, and the page draws.
func flipped(roce []byte) []byte {
	roce = slices.Clone(roce)
	roce[packet.BTHLen-1] ^= 1
	return roce
}
