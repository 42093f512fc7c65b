package learn

import (
	"fmt"
	"strings"

	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/rxe"
)

// A call is what a C program would do for a step, with libibverbs or librdmacm.
// A test compiles each one.
type call struct {
	name string // drawn in the ladder
	code string // shown when the step is chosen
}

var (
	regMRCall = call{"ibv_reg_mr()", `pd = ibv_alloc_pd(context);
mr = ibv_reg_mr(pd, buffer, size,
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);`}
	readOnlyCall = call{"ibv_reg_mr()", `mr = ibv_reg_mr(pd, buffer, size,
    IBV_ACCESS_REMOTE_READ);`}
	createQPCall = call{"ibv_create_cq(), ibv_create_qp()", `cq = ibv_create_cq(context, 64, NULL, NULL, 0);
struct ibv_qp_init_attr init = {
  .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
  .cap = {.max_send_wr = 128, .max_recv_wr = 128,
          .max_send_sge = 1, .max_recv_sge = 1},
};
qp = ibv_create_qp(pd, &init);`}
	allocMWCall = call{"ibv_alloc_mw()", `mr = ibv_reg_mr(pd, buffer, size,
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);`}

	listenCall = call{"rdma_listen()", `rdma_create_id(channel, &id, NULL, RDMA_PS_TCP);
rdma_bind_addr(id, address);
rdma_listen(id, 8);`}
	connectCall = call{"rdma_connect()", `rdma_create_id(channel, &id, NULL, RDMA_PS_TCP);
rdma_resolve_addr(id, NULL, address, 2000);
// after RDMA_CM_EVENT_ADDR_RESOLVED:
rdma_resolve_route(id, 2000);
// after RDMA_CM_EVENT_ROUTE_RESOLVED:
rdma_create_qp(id, pd, &qp_init);
rdma_connect(id, &conn_param);`}
	acceptCall = call{"rdma_accept()", `rdma_get_cm_event(channel, &event);
// it is RDMA_CM_EVENT_CONNECT_REQUEST
rdma_create_qp(event->id, pd, &qp_init);
rdma_accept(event->id, &conn_param);
rdma_ack_cm_event(event);`}
	disconnectCall = call{"rdma_disconnect()", "rdma_disconnect(id);"}
)

func eventCall(event string) call {
	return call{"rdma_get_cm_event()", "rdma_get_cm_event(channel, &event);\nassert(event->event == RDMA_CM_EVENT_" + event + ");\nrdma_ack_cm_event(event);"}
}

func postRecvCall(length int) call {
	return call{"ibv_post_recv()", sgeCode(length) + `struct ibv_recv_wr *bad, wr = {
  .sg_list = &sge, .num_sge = 1,
};
ibv_post_recv(qp, &wr, &bad);`}
}

func sgeCode(length int) string {
	return fmt.Sprintf("struct ibv_sge sge = {\n  .addr = (uintptr_t)buffer, .length = %d,\n  .lkey = mr->lkey,\n};\n", length)
}

func postSendCall(wr rxe.SendWR) call {
	var sge string
	opcode := "IBV_WR_" + ibv.OpName(wr.Op)
	fields := []string{".opcode = " + opcode, ".send_flags = IBV_SEND_SIGNALED"}
	field := func(format string, args ...any) { fields = append(fields, fmt.Sprintf(format, args...)) }
	if len(wr.SGEs) > 0 {
		sge = sgeCode(int(wr.SGEs[0].Length))
		field(".sg_list = &sge, .num_sge = 1")
	}
	remote := fmt.Sprintf(".remote_addr = %#x,\n    .rkey = %#x", wr.Remote.Addr, uint32(wr.Remote.Key))
	switch wr.Op {
	case rxe.OpWrite, rxe.OpRead:
		field(".wr.rdma = {%s}", remote)
	case rxe.OpWriteImm:
		field(".wr.rdma = {%s}", remote)
		field(".imm_data = htonl(%#x)", wr.Imm)
	case rxe.OpFetchAdd:
		field(".wr.atomic = {%s, .compare_add = %d}", remote, wr.Operand)
	case rxe.OpCompareSwap:
		field(".wr.atomic = {%s, .compare_add = %d, .swap = %d}", remote, wr.Compare, wr.Operand)
	case rxe.OpSendInvalidate:
		field(".invalidate_rkey = %#x", uint32(wr.Invalidate))
	case rxe.OpBindWindow:
		field(".bind_mw = {.mw = mw, .rkey = ibv_inc_rkey(mw->rkey),\n    .bind_info = {mr, (uintptr_t)buffer, %d,\n      IBV_ACCESS_REMOTE_WRITE}}", windowSize)
	}
	if wr.To.AH != nil {
		field(".wr.ud = {.ah = ah, .remote_qpn = %#x,\n    .remote_qkey = %#x}", uint32(wr.To.QPN), uint32(wr.To.QKey))
	}
	return call{"ibv_post_send(" + opcode + ")", sge + "struct ibv_send_wr *bad, wr = {\n  " + strings.Join(fields, ",\n  ") + ",\n};\nibv_post_send(qp, &wr, &bad);"}
}

// pollCall takes the name that the engine has for a status.
func pollCall(status rxe.Status) call {
	code := "struct ibv_wc wc;\nwhile (ibv_poll_cq(cq, 1, &wc) == 0)\n  continue;" +
		"\nassert(wc.status == IBV_WC_" + string(ibv.Statuses[status]) + ");"
	return call{"ibv_poll_cq()", code}
}

// modifyCall takes a host's RC QP to the state that the engine has named.
func (s *stage) modifyCall(h *host, state string) call {
	var attributes, mask string
	switch peer := s.hosts()[h.side.Other()]; state {
	case rxe.StateInit.String():
		attributes = "\n  .port_num = 1, .pkey_index = 0,\n  .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,"
		mask = " |\n    IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS"
	case rxe.StateRTR.String():
		attributes = fmt.Sprintf("\n  .path_mtu = IBV_MTU_%d, .dest_qp_num = %#x,\n  .rq_psn = %d, .min_rnr_timer = 12,\n  .max_dest_rd_atomic = 16,"+
			"\n  .ah_attr = {.port_num = 1, .is_global = 1,\n    .grh = {.dgid = peer_gid, .sgid_index = gid_index,\n      .hop_limit = 64}},", s.run.settings.MTU, uint32(peer.qps), peer.firstPSN)
		mask = " | IBV_QP_AV |\n    IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |\n    IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC"
	case rxe.StateRTS.String():
		attributes = fmt.Sprintf("\n  .sq_psn = %d, .timeout = %d, .retry_cnt = 7,\n  .rnr_retry = 7, .max_rd_atomic = 16,", h.firstPSN, s.run.settings.Timeout)
		mask = " | IBV_QP_SQ_PSN |\n    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |\n    IBV_QP_MAX_QP_RD_ATOMIC"
	}
	return call{"ibv_modify_qp(IBV_QPS_" + state + ")",
		fmt.Sprintf("struct ibv_qp_attr attr = {\n  .qp_state = IBV_QPS_%s,%s\n};\nibv_modify_qp(qp, &attr, IBV_QP_STATE%s);", state, attributes, mask)}
}
