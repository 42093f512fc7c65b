//go:build agent && linux

package ibverbs

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"
	"unsafe"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/qp"
)

const resolveTimeoutMs = 5000

// A connection does not hand its QP to librdmacm, which would want one from a
// device context of its own. It asks for each state's attributes instead.
type connection struct {
	raw *C.struct_rdma_cm_id
	qp  agent.QPHandle
}

func (s *session) channel() (*C.struct_rdma_event_channel, error) {
	if s.cmChannel == nil {
		channel, errno := C.rdma_create_event_channel()
		if channel == nil {
			return nil, fmt.Errorf("%w: %w", errors.ErrUnsupported, failed("rdma_create_event_channel", errno))
		}
		s.cmChannel = channel
	}
	return s.cmChannel, nil
}

// newConnection makes an identifier, lets prepare and then start use it, and keeps it if
// both succeed. It has no event channel during prepare, which makes calls synchronous.
func (s *session) newConnection(q agent.QPHandle, prepare, start func(*connection) error) (agent.CMID, error) {
	channel, err := s.channel()
	if err != nil {
		return 0, err
	}
	var raw *C.struct_rdma_cm_id
	if code, errno := C.rdma_create_id(nil, &raw, nil, C.RDMA_PS_TCP); code != 0 {
		return 0, failed("rdma_create_id", errno)
	}
	c := &connection{raw, q}
	err = prepare(c)
	if err == nil {
		if code, errno := C.rdma_migrate_id(raw, channel); code != 0 {
			err = failed("rdma_migrate_id", errno)
		}
	}
	if err == nil {
		err = start(c)
	}
	if err != nil {
		C.rdma_destroy_id(raw)
		return 0, err
	}
	return s.cmIDs.Add(c), nil
}

func (s *session) Listen(addr netip.AddrPort, backlog int) (agent.CMID, error) {
	return s.newConnection(0, func(c *connection) error {
		code, errno := C.rdma_bind_addr(c.raw, socketAddress(addr))
		return checkCM("rdma_bind_addr", code, errno)
	}, func(c *connection) error {
		code, errno := C.rdma_listen(c.raw, C.int(backlog))
		return checkCM("rdma_listen", code, errno)
	})
}

func (s *session) Connect(q agent.QPHandle, local netip.Addr, remote netip.AddrPort, params agent.ConnParams) (agent.CMID, error) {
	return s.newConnection(q, func(c *connection) error {
		var source *C.struct_sockaddr
		if local.IsValid() {
			source = socketAddress(netip.AddrPortFrom(local, 0))
		}
		if code, errno := C.rdma_resolve_addr(c.raw, source, socketAddress(remote), resolveTimeoutMs); code != 0 {
			return failed("rdma_resolve_addr", errno)
		}
		code, errno := C.rdma_resolve_route(c.raw, resolveTimeoutMs)
		return checkCM("rdma_resolve_route", code, errno)
	}, func(c *connection) error {
		var a arena
		defer a.free()
		raw, err := s.connParams(&a, q, params)
		if err := errors.Join(err, s.advance(c, nil, C.IBV_QPS_INIT)); err != nil {
			return err
		}
		code, errno := C.rdma_connect(c.raw, raw)
		return checkCM("rdma_connect", code, errno)
	})
}

func (s *session) Accept(request agent.CMID, q agent.QPHandle, params agent.ConnParams) error {
	return s.cmIDs.Use(request, func(c *connection) error {
		var a arena
		defer a.free()
		raw, err := s.connParams(&a, q, params)
		if err != nil {
			return err
		}
		c.qp = q
		if err := s.advance(c, raw, C.IBV_QPS_INIT, C.IBV_QPS_RTR, C.IBV_QPS_RTS); err != nil {
			return err
		}
		code, errno := C.rdma_accept(c.raw, raw)
		return checkCM("rdma_accept", code, errno)
	})
}

// advance moves a connection's QP through states. An accepting end's depths replace those requested.
func (s *session) advance(c *connection, accepted *C.struct_rdma_conn_param, states ...C.enum_ibv_qp_state) error {
	return s.qps.Use(c.qp, func(q *queuePair) error {
		for _, state := range states {
			attr := C.struct_ibv_qp_attr{qp_state: state}
			var mask C.int
			if code, errno := C.rdma_init_qp_attr(c.raw, &attr, &mask); code != 0 {
				return failed("rdma_init_qp_attr", errno)
			}
			if accepted != nil {
				attr.max_dest_rd_atomic = accepted.responder_resources
				attr.max_rd_atomic = accepted.initiator_depth
			}
			if err := check("ibv_modify_qp", C.ibv_modify_qp(q.raw, &attr, mask)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *session) connParams(a *arena, handle agent.QPHandle, params agent.ConnParams) (*C.struct_rdma_conn_param, error) {
	q, errQP := s.qps.Get(handle)
	data, length, errData := privateData(a, params.PrivateData)
	if err := errors.Join(errQP, errData); err != nil {
		return nil, err
	}
	return &C.struct_rdma_conn_param{
		private_data: data, private_data_len: length, qp_num: q.raw.qp_num, srq: flag[C.uint8_t](q.raw.srq != nil),
		responder_resources: C.uint8_t(params.ResponderResources), initiator_depth: C.uint8_t(params.InitiatorDepth),
		retry_count: C.uint8_t(params.RetryCount), rnr_retry_count: C.uint8_t(params.RNRRetry),
	}, nil
}

func privateData(a *arena, data []byte) (unsafe.Pointer, C.uint8_t, error) {
	if len(data) > math.MaxUint8 {
		return nil, 0, fmt.Errorf("%d bytes of private data fit no CM message", len(data))
	}
	memory := allocate[byte](a, len(data))
	copy(memory, data)
	return unsafe.Pointer(unsafe.SliceData(memory)), C.uint8_t(len(data)), nil
}

func (s *session) Reject(request agent.CMID, data []byte) error {
	return s.cmIDs.Use(request, func(c *connection) error {
		var a arena
		defer a.free()
		raw, length, err := privateData(&a, data)
		if err != nil {
			return err
		}
		code, errno := C.rdma_reject(c.raw, raw, length)
		return checkCM("rdma_reject", code, errno)
	})
}

func (s *session) Disconnect(id agent.CMID) error {
	return s.cmIDs.Use(id, func(c *connection) error {
		if err := s.ModifyQP(c.qp, qp.Attr{State: qp.Error}, qp.AttrState); err != nil {
			return err
		}
		code, errno := C.rdma_disconnect(c.raw)
		return checkCM("rdma_disconnect", code, errno)
	})
}

var cmEventKinds = map[C.enum_rdma_cm_event_type]agent.CMEventKind{
	C.RDMA_CM_EVENT_CONNECT_REQUEST:  agent.CMConnectRequest,
	C.RDMA_CM_EVENT_CONNECT_RESPONSE: agent.CMEstablished,
	C.RDMA_CM_EVENT_ESTABLISHED:      agent.CMEstablished,
	C.RDMA_CM_EVENT_REJECTED:         agent.CMRejected,
	C.RDMA_CM_EVENT_UNREACHABLE:      agent.CMUnreachable,
	C.RDMA_CM_EVENT_DISCONNECTED:     agent.CMDisconnected,
	C.RDMA_CM_EVENT_CONNECT_ERROR:    agent.CMError,
	C.RDMA_CM_EVENT_DEVICE_REMOVAL:   agent.CMError,
}

func (s *session) GetCMEvent(wait time.Duration) (event agent.CMEvent, err error) {
	channel, err := s.channel()
	deadline := time.Now().Add(wait)
	for err == nil && event.Kind == agent.CMNone && readable(channel.fd, time.Until(deadline)) {
		var raw *C.struct_rdma_cm_event
		if code, errno := C.rdma_get_cm_event(channel, &raw); code != 0 {
			return event, failed("rdma_get_cm_event", errno)
		}
		event, err = s.handleCMEvent(raw)
		C.rdma_ack_cm_event(raw)
	}
	return event, err
}

func (s *session) handleCMEvent(raw *C.struct_rdma_cm_event) (agent.CMEvent, error) {
	kind, reported := cmEventKinds[raw.event]
	if !reported {
		return agent.CMEvent{}, nil
	}
	if kind == agent.CMConnectRequest {
		s.cmIDs.Add(&connection{raw: raw.id})
	}
	params := C.event_params(raw)
	event := agent.CMEvent{
		Kind:     kind,
		ID:       s.cmIDs.Find(func(c *connection) bool { return c.raw == raw.id }),
		Listener: s.cmIDs.Find(func(c *connection) bool { return c.raw == raw.listen_id }),
		Reason:   int(raw.status),
		Params: agent.ConnParams{
			PrivateData:        C.GoBytes(params.private_data, C.int(params.private_data_len)),
			ResponderResources: uint8(params.responder_resources), InitiatorDepth: uint8(params.initiator_depth),
			RetryCount: uint8(params.retry_count), RNRRetry: uint8(params.rnr_retry_count),
		},
	}
	if raw.event != C.RDMA_CM_EVENT_CONNECT_RESPONSE {
		return event, nil
	}
	return event, s.cmIDs.Use(event.ID, func(c *connection) error {
		// INIT comes again because the reply decides the access flags.
		if err := s.advance(c, nil, C.IBV_QPS_INIT, C.IBV_QPS_RTR, C.IBV_QPS_RTS); err != nil {
			return err
		}
		code, errno := C.rdma_establish(c.raw)
		return checkCM("rdma_establish", code, errno)
	})
}

// checkCM describes the result of a librdmacm call, which fails with -1 and errno.
func checkCM(call string, code C.int, errno error) error {
	if code == 0 {
		return nil
	}
	return failed(call, errno)
}

// socketAddress lays out a sockaddr_in or a sockaddr_in6.
func socketAddress(addr netip.AddrPort) *C.struct_sockaddr {
	raw := make([]byte, C.sizeof_struct_sockaddr_storage)
	binary.BigEndian.PutUint16(raw[2:], addr.Port())
	if ip := addr.Addr().Unmap(); ip.Is4() {
		binary.NativeEndian.PutUint16(raw, C.AF_INET)
		copy(raw[4:], ip.AsSlice())
	} else {
		binary.NativeEndian.PutUint16(raw, C.AF_INET6)
		copy(raw[8:], ip.AsSlice())
	}
	return (*C.struct_sockaddr)(unsafe.Pointer(&raw[0]))
}
