//go:build linux && (amd64 || arm64)

// Package nldev plays the kernel's end of RDMA netlink, through which libibverbs lists devices
// and the rdma tool shows them. It answers as Linux answers a user with no privileges.
//
// server.go frames the answers; devices.go and resources.go give their contents.
package nldev

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/kernel/ucma"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
)

// A Device is one device, as each piece of the kernel knows it.
type Device struct {
	sysfs.Device
	Verbs *uverbs.Device
	Port  *ucma.Port
}

// A Server answers requests. It keeps no state of its own.
type Server struct {
	Devices []Device
	CM      *ucma.Device
}

// A request is the attributes of a command.
type request struct {
	*Server
	netlink.Attributes
}

// A command can be asked about one thing, or for a dump of all. Each answer is the body of a message.
type command struct {
	one  func(request) ([]byte, error)
	dump func(request) ([][]byte, error)
}

var privileged = command{one: func(request) ([]byte, error) { return nil, unix.EPERM }}

var commands = map[uint16]command{
	cmdDevice:           {ofDevice(describeDevice), ofEachDevice(describeDevice)},
	cmdSummary:          {ofDevice(summarize), ofEachDevice(summarize)},
	cmdPort:             {ofPort(describePort), dumpPorts},
	cmdStatistics:       {statistics, dumpStatistics},
	cmdStatisticsStatus: {one: ofPort(listCounters)},
	cmdSystem:           {one: describeSystem},
	cmdCharDevice:       {one: describeCharDevice},

	cmdQP: qps.command(), cmdCMID: cmIDs.command(), cmdCQ: cqs.command(), cmdMR: mrs.command(),
	cmdPD: pds.command(), cmdContext: contexts.command(), cmdSRQ: srqs.command(),

	cmdSetDevice: privileged, cmdNewLink: privileged, cmdDeleteLink: privileged, cmdSetSystem: privileged,
	cmdSetStatistics: privileged, cmdDeleteStatistics: privileged, cmdNewDevice: privileged, cmdDeleteDevice: privileged,
}

// Answer returns the answers to a datagram, which the sender's port has yet to be put in.
func (s *Server) Answer(datagram []byte) (answers []netlink.Message) {
	for m := range netlink.Messages(datagram) {
		answers = append(answers, s.answer(m)...)
	}
	return answers
}

func (s *Server) answer(m netlink.Message) (answers []netlink.Message) {
	reply := func(kind, flags uint16, body []byte) {
		answers = append(answers, netlink.Message{NlMsghdr: unix.NlMsghdr{Type: kind, Flags: flags, Seq: m.Seq}, Body: body})
	}
	r, c, isDump := request{s, netlink.Parse(m.Body)}, commands[m.Type-client], m.Flags&unix.NLM_F_DUMP != 0
	var err error
	switch {
	case m.Flags&unix.NLM_F_REQUEST == 0, m.Type < unix.NLMSG_MIN_TYPE: // Linux only acknowledges these
	case isDump && c.dump != nil:
		bodies, err := c.dump(r)
		for _, body := range bodies {
			reply(m.Type, unix.NLM_F_MULTI, body)
		}
		reply(unix.NLMSG_DONE, unix.NLM_F_MULTI, encodeError(err))
		return answers
	case isDump, c.one == nil, r.malformed():
		err = unix.EINVAL
	default:
		var body []byte
		if body, err = c.one(r); err == nil {
			reply(answerType(m.Type), 0, body)
		}
	}
	switch {
	case err != nil:
		reply(unix.NLMSG_ERROR, 0, append(encodeError(err), m.Encode()...))
	case m.Flags&unix.NLM_F_ACK != 0:
		reply(unix.NLMSG_ERROR, unix.NLM_F_CAPPED, append(encodeError(nil), abi.Encode(m.NlMsghdr)...))
	}
	return answers
}

// answerType repeats Linux's one exception.
func answerType(asked uint16) uint16 {
	if asked == client+cmdPort {
		return client + cmdDevice
	}
	return asked
}

func encodeError(err error) []byte {
	errno, _ := errors.AsType[unix.Errno](err)
	return abi.Encode(-int32(errno))
}

func (r request) has(kind uint16) bool { return r.Attributes[kind] != nil }

func (r request) malformed() bool {
	return slices.ContainsFunc(numeric, func(kind uint16) bool {
		_, whole := r.Uint32(kind)
		return r.has(kind) && !whole
	})
}

// device returns the one that the request names. If that names a port too, it must be the device's.
func (r request) device() (Device, error) {
	index, named := r.Uint32(attrDevice)
	port, _ := r.Uint32(attrPort)
	if !named || index >= uint32(len(r.Devices)) || r.Devices[index].Verbs.Removed() || r.has(attrPort) && port != abi.Port {
		return Device{}, unix.EINVAL
	}
	return r.Devices[index], nil
}

// A description gives the attributes that follow a device's index and name.
type description func(request, Device) [][]byte

func about(d Device, attributes ...[]byte) []byte {
	return slices.Concat(netlink.Number(attrDevice, uint32(d.Index)), netlink.String(attrName, d.Name()), slices.Concat(attributes...))
}

var thePort = netlink.Number(attrPort, uint32(abi.Port))

func ofDevice(describe description) func(request) ([]byte, error) {
	return func(r request) ([]byte, error) {
		d, err := r.device()
		if err != nil {
			return nil, err
		}
		return about(d, describe(r, d)...), nil
	}
}

func ofPort(describe description) func(request) ([]byte, error) {
	return func(r request) ([]byte, error) {
		if !r.has(attrPort) {
			return nil, unix.EINVAL
		}
		return ofDevice(describe)(r)
	}
}

func ofEachDevice(describe description) func(request) ([][]byte, error) {
	return func(r request) (bodies [][]byte, _ error) {
		for _, d := range r.Devices {
			if !d.Verbs.Removed() {
				bodies = append(bodies, about(d, describe(r, d)...))
			}
		}
		return bodies, nil
	}
}
