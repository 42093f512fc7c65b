package abi

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The sizes are what a C compiler makes of the kernel's headers.
func TestSizesMatchTheHeaders(t *testing.T) {
	for _, s := range []struct {
		name      string
		got, want int
	}{
		{"ib_uverbs_ioctl_hdr", Size[IoctlHeader](), 24},
		{"ib_uverbs_cmd_hdr", Size[WriteHeader](), 8},
		{"ib_uverbs_ex_cmd_hdr", Size[ExtendedHeader](), 16},
		{"ib_uverbs_post_send", Size[PostSend](), 24},
		{"ib_uverbs_attr", Size[IoctlAttr](), 16},
		{"ib_uverbs_destroy_qp", Size[Object](), 16},
		{"ib_uverbs_get_context_resp", Size[GetContextResp](), 8},
		{"ib_uverbs_query_device_resp", Size[DeviceAttr](), 176},
		{"ib_uverbs_ex_query_device_resp", Size[DeviceAttrEx](), 304},
		{"ib_uverbs_query_port", Size[QueryPort](), 16},
		{"ib_uverbs_query_port_resp", Size[PortAttr](), 40},
		{"ib_uverbs_reg_mr", Size[RegMR](), 40},
		{"ib_uverbs_alloc_mw", Size[AllocMW](), 16},
		{"ib_uverbs_create_cq", Size[CreateCQ](), 32},
		{"ib_uverbs_ex_create_cq", Size[CreateCQEx](), 32},
		{"ib_uverbs_ex_create_cq_resp", Size[CreateCQExResp](), 16},
		{"ib_uverbs_resize_cq", Size[ResizeCQ](), 16},
		{"ib_uverbs_ah_attr", Size[AHAttr](), 32},
		{"ib_uverbs_create_ah", Size[CreateAH](), 56},
		{"ib_uverbs_create_qp", Size[CreateQP](), 56},
		{"ib_uverbs_ex_create_qp", Size[CreateQPEx](), 64},
		{"ib_uverbs_ex_create_qp_resp", Size[CreateQPExResp](), 40},
		{"ib_uverbs_modify_qp", Size[ModifyQP](), 112},
		{"ib_uverbs_query_qp_resp", Size[QueryQPResp](), 128},
		{"ib_uverbs_attach_mcast", Size[Multicast](), 24},
		{"ib_uverbs_create_srq", Size[CreateSRQ](), 32},
		{"ib_uverbs_create_xsrq", Size[CreateXSRQ](), 48},
		{"ib_uverbs_create_srq_resp", Size[CreateSRQResp](), 16},
		{"ib_uverbs_async_event_desc", Size[AsyncEvent](), 16},
		{"rxe_create_qp_resp", Size[QPMappings](), 32},
		{"rdma_ucm_create_id", Size[CreateID](), 24},
		{"rdma_ucm_bind", Size[Bind](), 136},
		{"rdma_ucm_resolve_addr", Size[ResolveAddr](), 272},
		{"rdma_ucm_join_mcast", Size[JoinMulticast](), 152},
		{"rdma_ucm_query_addr_resp up to ibdev_index", Size[Addresses[SockAddrStorage]](), 272},
		{"the same, with GIDs", Size[Addresses[SockAddrIB]](), 272},
		{"rdma_ucm_query_path_resp with one path", Size[Paths](), 80},
		{"rdma_ucm_bind_ip", Size[BindIP](), 40},
		{"rdma_ucm_resolve_ip", Size[ResolveIP](), 64},
		{"ib_user_path_rec", Size[PathRecord](), 64},
		{"rdma_ucm_query_route_resp up to ibdev_index", Size[Route](), 200},
		{"rdma_ucm_conn_param", Size[ConnParam](), 272},
		{"rdma_ucm_ud_param", Size[UDParam](), 304},
		{"rdma_ucm_connect", Size[Connect](), 288},
		{"rdma_ucm_accept", Size[Accept](), 296},
		{"rdma_ucm_reject", Size[Reject](), 264},
		{"ib_uverbs_qp_attr", Size[InitQPAttrResp](), 144},
		{"rdma_ucm_event_resp", Size[CMEvent](), 336},
		{"rdma_ucm_set_option", Size[SetOption](), 24},
		{"rdma_ucm_join_ip_mcast", Size[JoinIPMulticast](), 48},
	} {
		assert.Equal(t, s.want, s.got, s.name)
	}
}

func TestDecodeToleratesOtherReleases(t *testing.T) {
	whole := Encode(IDValue{ID: 1, Value: 2})
	assert.Equal(t, IDValue{ID: 1}, Decode[IDValue](whole[:4]))
	assert.Equal(t, IDValue{ID: 1, Value: 2}, Decode[IDValue](append(whole, 9)))
}

func TestSockAddr(t *testing.T) {
	for _, want := range []netip.AddrPort{{}, netip.MustParseAddrPort("192.0.2.1:7174"), netip.MustParseAddrPort("[2001:db8::1]:1")} {
		got, ok := SockAddrOf(want).AddrPort()
		assert.True(t, ok)
		assert.Equal(t, want, got)
	}
	assert.Equal(t, SockAddr{2, 0, 0x1c, 0x06, 192, 0, 2, 1}, SockAddrOf(netip.MustParseAddrPort("192.0.2.1:7174")))
	_, ok := SockAddr{27}.AddrPort()
	assert.False(t, ok, "AF_IB")
}
