package analyze

import (
	"container/list"
	"slices"

	"github.com/gorxe/gorxe/packet"
)

// A waitingRoom holds the RC flows that have sent requests and are not yet paired. Each
// is on several shelves, so that a response finds its few candidates among any number.
type waitingRoom map[shelf]*list.List

type shelf struct {
	hosts
	by    shelfKind
	value uint32
}

type shelfKind uint8

const (
	byHosts shelfKind = iota // alone
	byPort                   // UDP source port
	byPSN                    // a block of PSNs that the flow has lately used
)

const (
	psnBlock      = 256
	blocksPerFlow = 4
)

func blockOf(psn packet.PSN) uint32 { return uint32(psn) / psnBlock }

// A place is where a flow stands on a shelf.
type place struct {
	by      shelfKind
	value   uint32
	element *list.Element
}

// enter makes sure that f can be found by the PSN of its latest request.
func (w waitingRoom) enter(f *flow, psn packet.PSN) {
	const fixed = 2 // places that are not by PSN
	if len(f.places) == 0 {
		w.put(f, byHosts, 0)
		w.put(f, byPort, uint32(f.port))
	}
	block := blockOf(psn)
	if slices.ContainsFunc(f.places[fixed:], func(p place) bool { return p.value == block }) {
		return
	}
	if len(f.places) == fixed+blocksPerFlow {
		w.take(f, f.places[fixed])
		f.places = slices.Delete(f.places, fixed, fixed+1)
	}
	w.put(f, byPSN, block)
}

func (w waitingRoom) put(f *flow, by shelfKind, value uint32) {
	s := shelf{f.hosts, by, value}
	if w[s] == nil {
		w[s] = list.New()
	}
	f.places = append(f.places, place{by, value, w[s].PushBack(f)})
}

func (w waitingRoom) take(f *flow, p place) {
	s := shelf{f.hosts, p.by, p.value}
	flows := w[s]
	flows.Remove(p.element)
	if flows.Len() == 0 {
		delete(w, s)
	}
}

func (w waitingRoom) leave(f *flow) {
	for _, p := range f.places {
		w.take(f, p)
	}
	f.places = nil
}

func (w waitingRoom) has(s shelf) bool { return w[s] != nil }

// visit calls f with the flows that have been longest on a shelf, and reports whether that was all of them.
func (w waitingRoom) visit(s shelf, most int, f func(*flow)) (all bool) {
	if w[s] == nil {
		return true
	}
	e := w[s].Front()
	for ; e != nil && most > 0; e = e.Next() {
		f(e.Value.(*flow))
		most--
	}
	return e == nil
}
