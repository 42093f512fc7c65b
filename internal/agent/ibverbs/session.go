//go:build agent && linux

package ibverbs

// #cgo LDFLAGS: -libverbs -lrdmacm
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/packet/mad"
	"github.com/gorxe/gorxe/qp"
)

// A session has a device context of its own, so its events are its own too.
type session struct {
	context   *C.struct_ibv_context
	port      C.uint8_t
	cmChannel *C.struct_rdma_event_channel // made on first use

	pds   agent.Table[agent.PD, *C.struct_ibv_pd]
	mrs   agent.Table[agent.MRHandle, *region]
	mws   agent.Table[agent.MWHandle, *C.struct_ibv_mw]
	cqs   agent.Table[agent.CQ, *C.struct_ibv_cq]
	srqs  agent.Table[agent.SRQ, *C.struct_ibv_srq]
	ahs   agent.Table[agent.AH, *C.struct_ibv_ah]
	qps   agent.Table[agent.QPHandle, *queuePair]
	cmIDs agent.Table[agent.CMID, *connection]
}

// Open starts a session on a port of the named device, or of the first device if name is empty.
func Open(name string, port uint8) (agent.Verbs, error) {
	var count C.int
	list := C.ibv_get_device_list(&count)
	if list != nil {
		defer C.ibv_free_device_list(list)
	}
	if list == nil || count == 0 {
		return nil, errors.New("libibverbs finds no RDMA device; check `ibv_devices`, or start the agent with `gorxe run --`")
	}
	var names []string
	for _, device := range unsafe.Slice(list, count) {
		found := C.GoString(C.ibv_get_device_name(device))
		if name == "" || name == found {
			return open(device, port)
		}
		names = append(names, found)
	}
	return nil, fmt.Errorf("there is no RDMA device %q, only %s", name, strings.Join(names, ", "))
}

func open(device *C.struct_ibv_device, port uint8) (agent.Verbs, error) {
	context, errno := C.ibv_open_device(device)
	if context == nil {
		return nil, failed("ibv_open_device", errno)
	}
	s := &session{context: context, port: C.uint8_t(port)}
	if _, err := s.queryPort(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close destroys users before what they use.
func (s *session) Close() error {
	err := s.cmIDs.DestroyAll(func(c *connection) error {
		code, errno := C.rdma_destroy_id(c.raw)
		return checkCM("rdma_destroy_id", code, errno)
	})
	if s.cmChannel != nil {
		C.rdma_destroy_event_channel(s.cmChannel)
	}
	return errors.Join(err,
		// A bound window of type 2 holds its QP.
		s.mws.DestroyAll(func(mw *C.struct_ibv_mw) error { return check("ibv_dealloc_mw", C.ibv_dealloc_mw(mw)) }),
		s.qps.DestroyAll((*queuePair).leaveAndDestroy),
		s.ahs.DestroyAll(func(ah *C.struct_ibv_ah) error { return check("ibv_destroy_ah", C.ibv_destroy_ah(ah)) }),
		s.srqs.DestroyAll(func(srq *C.struct_ibv_srq) error { return check("ibv_destroy_srq", C.ibv_destroy_srq(srq)) }),
		s.cqs.DestroyAll(destroyCQ),
		s.mrs.DestroyAll((*region).free),
		s.pds.DestroyAll(func(pd *C.struct_ibv_pd) error { return check("ibv_dealloc_pd", C.ibv_dealloc_pd(pd)) }),
		check("ibv_close_device", C.ibv_close_device(s.context)))
}

func (s *session) queryPort() (*C.struct_ibv_port_attr, error) {
	var port C.struct_ibv_port_attr
	return &port, check(fmt.Sprintf("ibv_query_port %d", s.port), C.query_port(s.context, s.port, &port))
}

func (s *session) QueryDevice() (agent.Device, error) {
	var device C.struct_ibv_device_attr
	port, err := s.queryPort()
	if err := errors.Join(err, check("ibv_query_device", C.ibv_query_device(s.context, &device))); err != nil {
		return agent.Device{}, err
	}
	_, addrs := s.gids()
	return agent.Device{
		Name:              C.GoString(C.ibv_get_device_name(s.context.device)),
		Addrs:             addrs,
		ActiveMTU:         mad.MTU(port.active_mtu).Bytes(),
		MaxSGE:            int(device.max_sge),
		MaxInitiatorDepth: int(device.max_qp_init_rd_atom),
		MaxResponderDepth: int(device.max_qp_rd_atom),
		MaxSRQ:            int(device.max_srq),
		Atomics:           device.atomic_cap != C.IBV_ATOMIC_NONE,
		WindowsType1:      device.device_cap_flags&C.IBV_DEVICE_MEM_WINDOW != 0,
		WindowsType2:      device.device_cap_flags&(C.IBV_DEVICE_MEM_WINDOW_TYPE_2A|C.IBV_DEVICE_MEM_WINDOW_TYPE_2B) != 0,
	}, nil
}

// gids returns the port's RoCEv2 addresses with their indexes. A path has eight
// bits for an index, so later entries are of no use.
func (s *session) gids() (indexes []C.uint8_t, addrs []netip.Addr) {
	for index := range 256 {
		var entry C.struct_ibv_gid_entry
		code := C.ibv_query_gid_ex(s.context, C.uint32_t(s.port), C.uint32_t(index), &entry, 0)
		if code == C.ENODATA || code == 0 && entry.gid_type != C.IBV_GID_TYPE_ROCE_V2 {
			continue
		}
		if code != 0 {
			break
		}
		indexes = append(indexes, C.uint8_t(index))
		addrs = append(addrs, netip.AddrFrom16(entry.gid).Unmap())
	}
	return indexes, addrs
}

func (s *session) GetAsyncEvents(wait time.Duration) ([]agent.Event, error) {
	var events []agent.Event
	for ; readable(s.context.async_fd, wait); wait = 0 {
		var raw C.struct_ibv_async_event
		if code, errno := C.ibv_get_async_event(s.context, &raw); code != 0 {
			return nil, failed("ibv_get_async_event", errno)
		}
		object := C.event_object(&raw)
		events = append(events, agent.Event{
			Kind: qp.EventKind(raw.event_type),
			QP:   s.qps.Find(func(q *queuePair) bool { return unsafe.Pointer(q.raw) == object }),
			CQ:   s.cqs.Find(func(cq *C.struct_ibv_cq) bool { return unsafe.Pointer(cq) == object }),
			SRQ:  s.srqs.Find(func(srq *C.struct_ibv_srq) bool { return unsafe.Pointer(srq) == object }),
		})
		C.ibv_ack_async_event(&raw)
	}
	return events, nil
}

// readable reports whether fd has something to read within wait.
func readable(fd C.int, wait time.Duration) bool {
	for deadline := time.Now().Add(wait); ; {
		left := unix.NsecToTimespec(max(0, time.Until(deadline)).Nanoseconds())
		ready, err := unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, &left, nil)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// failed describes a call that left its reason in errno. EOPNOTSUPP and ENOSYS match errors.ErrUnsupported.
func failed(call string, errno error) error {
	if errno == nil {
		return fmt.Errorf("%s failed", call)
	}
	return fmt.Errorf("%s: %w", call, errno)
}

// check describes the result of a call that returns an errno, as some providers do with a minus sign.
func check(call string, code C.int) error {
	if code == 0 {
		return nil
	}
	return failed(call, syscall.Errno(max(code, -code)))
}

// An arena holds C arrays for the length of one call: cgo lets no Go pointer hide inside an argument.
type arena []unsafe.Pointer

func allocate[T any](a *arena, count int) []T {
	var zero T
	memory := C.calloc(C.size_t(count+1), C.size_t(unsafe.Sizeof(zero)))
	*a = append(*a, memory)
	return unsafe.Slice((*T)(memory), count)
}

func (a *arena) free() {
	for _, memory := range *a {
		C.free(memory)
	}
}

func flag[T C.int | C.uint8_t](set bool) T {
	if set {
		return 1
	}
	return 0
}
