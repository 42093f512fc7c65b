//go:build linux && (amd64 || arm64)

package nldev

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
	"github.com/gorxe/gorxe/qp"
)

// A table lists one kind of resource.
type table struct {
	nest    uint16 // the attribute that holds the entries; the next one holds each
	key     uint16 // the attribute that tells them apart
	perPort bool
	list    func(request, Device) []entry
}

// An entry is one resource.
type entry struct {
	key        uint32
	onPort     bool
	attributes [][]byte
}

var (
	qps   = table{attrQPs, attrLocalQPN, true, listQPs}
	cmIDs = table{attrCMIDs, attrCMIDNumber, true, listCMIDs}
	srqs  = table{attrSRQs, attrSRQNumber, false, listSRQs}

	contexts = table{attrContexts, attrContextNumber, false, func(_ request, d Device) []entry {
		return entries(d.Verbs.Resources().Contexts, func(uverbs.Resource) [][]byte { return nil })
	}}
	pds = table{attrPDs, attrPDNumber, false, func(_ request, d Device) []entry {
		return entries(d.Verbs.Resources().PDs, func(r uverbs.Resource) [][]byte {
			return [][]byte{netlink.Number(attrUsers, r.Users), netlink.Number(attrContextNumber, r.Context)}
		})
	}}
	cqs = table{attrCQs, attrCQNumber, false, func(_ request, d Device) []entry {
		return entries(d.Verbs.Resources().CQs, func(r uverbs.Resource) [][]byte {
			return [][]byte{
				netlink.Number(attrCQEntries, uint32(r.Size)), netlink.Number(attrUsers, r.Users),
				netlink.Number(attrModeration, no), netlink.Number(attrContextNumber, r.Context),
			}
		})
	}}
	mrs = table{attrMRs, attrMRNumber, false, func(_ request, d Device) []entry {
		return entries(d.Verbs.Resources().MRs, func(r uverbs.Resource) [][]byte {
			return [][]byte{netlink.Number(attrMRLength, r.Size), netlink.Number(attrPDNumber, r.PD)}
		})
	}}
	// A region has no counters, so it is only named.
	mrStatistics = table{attrMRs, attrMRNumber, false, func(_ request, d Device) (named []entry) {
		for _, r := range d.Verbs.Resources().MRs {
			named = append(named, entry{key: r.Number})
		}
		return named
	}}
)

func entries(resources []uverbs.Resource, describe func(uverbs.Resource) [][]byte) (all []entry) {
	for _, r := range resources {
		all = append(all, entry{r.Number, false, append(describe(r), owner(r.PID))})
	}
	return all
}

func owner(pid int) []byte { return netlink.Number(attrPID, uint32(pid)) }

func listQPs(_ request, d Device) (all []entry) {
	for _, r := range d.Verbs.Resources().QPs {
		attributes := [][]byte{
			netlink.Number(attrType, r.Type), netlink.Number(attrState, r.Attr.State), netlink.Number(attrSendPSN, r.Attr.SendPSN),
			netlink.Number(attrPDNumber, r.PD), owner(r.PID),
		}
		if r.Type != qp.UD {
			attributes = append(attributes, netlink.Number(attrRemoteQPN, r.Attr.DestQPN), netlink.Number(attrRecvPSN, r.Attr.RecvPSN),
				netlink.Number(attrMigrationState, uint8(r.Attr.MigrationState)))
		}
		all = append(all, entry{uint32(r.QPN), r.Attr.State != qp.Reset, attributes})
	}
	return all
}

func listSRQs(_ request, d Device) []entry {
	const basic uint8 = 0
	held := d.Verbs.Resources()
	users := map[uint32][][]byte{}
	for _, q := range held.QPs {
		if len(users[q.SRQ]) < mostUsersShown {
			users[q.SRQ] = append(users[q.SRQ], netlink.Bytes(attrQPs+1, netlink.Number(attrLocalQPN, q.QPN)))
		}
	}
	return entries(held.SRQs, func(r uverbs.Resource) [][]byte {
		return [][]byte{netlink.Number(attrType, basic), netlink.Number(attrPDNumber, r.PD), netlink.Bytes(attrQPs, users[r.Number]...)}
	})
}

// mostUsersShown keeps an SRQ's message within a page, which is all that some readers take.
const mostUsersShown = 256

func listCMIDs(r request, d Device) (all []entry) {
	for _, id := range r.CM.Resources(d.Port) {
		attributes := [][]byte{netlink.Number(attrState, id.State), netlink.Number(attrPortSpace, uint32(id.Space)), owner(id.PID), address(attrSource, id.Local)}
		if id.QPN != 0 {
			attributes = append(attributes, netlink.Number(attrLocalQPN, id.QPN), netlink.Number(attrType, id.Type))
		}
		if !id.Wildcard {
			attributes = append(attributes, address(attrDestination, id.Remote))
		}
		all = append(all, entry{id.Number, !id.Wildcard, attributes})
	}
	return all
}

func address(kind uint16, a netip.AddrPort) []byte {
	const storageLen = 128 // of a sockaddr_storage
	return netlink.Bytes(kind, abi.Encode(abi.SockAddrOf(a)), make([]byte, storageLen-abi.Size[abi.SockAddr]()))
}

func summarize(r request, d Device) [][]byte {
	count := func(name string, n int) []byte {
		return netlink.Bytes(attrSummaryEntry, netlink.String(attrSummaryName, name), netlink.Number(attrSummaryCount, uint64(n)))
	}
	held := d.Verbs.Resources()
	return [][]byte{netlink.Bytes(attrSummary,
		count("pd", len(held.PDs)), count("cq", len(held.CQs)), count("qp", len(held.QPs)), count("cm_id", len(r.CM.Resources(d.Port))),
		count("mr", len(held.MRs)), count("ctx", len(held.Contexts)), count("srq", len(held.SRQs)), count("comp_cntr", 0),
	)}
}

func (t table) command() command { return command{t.one, t.dump} }

func (t table) encode(e entry) []byte {
	encoded := append(netlink.Number(t.key, e.key), slices.Concat(e.attributes...)...)
	if e.onPort {
		encoded = append(encoded, thePort...)
	}
	return encoded
}

func (t table) one(r request) ([]byte, error) {
	d, err := r.device()
	key, named := r.Uint32(t.key)
	if err != nil || !named || r.has(attrPort) != t.perPort {
		return nil, unix.EINVAL
	}
	for _, e := range t.list(r, d) {
		if e.key == key {
			return about(d, t.encode(e)), nil
		}
	}
	return nil, unix.ENOENT
}

func (t table) dump(r request) (bodies [][]byte, err error) {
	d, err := r.device()
	if err != nil {
		return nil, err
	}
	for _, e := range t.list(r, d) {
		if t.perPort && r.has(attrPort) && !e.onPort {
			continue
		}
		bodies = append(bodies, about(d, netlink.Bytes(t.nest, netlink.Bytes(t.nest+1, t.encode(e)))))
	}
	return bodies, nil
}
