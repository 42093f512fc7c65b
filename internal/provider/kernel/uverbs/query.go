//go:build linux && (amd64 || arm64)

package uverbs

import (
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/engine"
	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/check"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/qp"
	"github.com/gorxe/gorxe/trace"
)

const (
	compVectors = 1
	// A ring has a power of two of slots, and keeps one empty.
	maxWRs       = engine.MaxWRs - 1
	maxCQEntries = engine.MaxCQEntries - 1
)

// Capabilities holds the flags of every device.
const Capabilities = abi.CapBadPKeyCounter | abi.CapBadQKeyCounter | abi.CapCurrentQPState | abi.CapPortActiveEvent |
	abi.CapSysImageGUID | abi.CapRNRNak | abi.CapSRQResize | abi.CapMemWindow | abi.CapMemWindow2B | abi.CapMemExtensions |
	abi.CapFlushGlobal | abi.CapFlushPersistent | abi.CapAtomicWrite

func (r *request) getContext(abi.Empty) (abi.GetContextResp, error) {
	async, fd, err := r.newPipe()
	if err == nil {
		r.async.Store(async)
	}
	return abi.GetContextResp{AsyncFD: fd, NumCompVectors: compVectors}, err
}

func (r *request) queryDevice(abi.Empty) (abi.DeviceAttr, error) {
	const (
		noVendor        = 0xffffff // as rxe says
		addressSpace    = 1 << 47
		ackDelayCode    = 15 // 134 ms: a process can lose the CPU for that long
		maxGroupMembers = engine.MaxGroups * engine.MaxQPsPerGroup
	)
	r.record.Queried(r.call)
	return abi.DeviceAttr{
		NodeGUID: r.device.guid, SysImageGUID: r.device.guid, VendorID: noVendor, PortCount: 1, MaxPKeys: 1,
		CapFlags:  Capabilities & math.MaxUint32,
		AtomicCap: abi.AtomicHCA, LocalAckDelay: ackDelayCode,

		MaxPD: uint32(limits[kindPD]), MaxAH: uint32(limits[kindAH]),
		MaxMR: uint32(limits[kindMR]), MaxMW: uint32(limits[kindMW]),
		MaxMRSize: addressSpace, PageSizeCap: uint64(-uint32(os.Getpagesize())),
		MaxCQ: uint32(limits[kindCQ]), MaxCQE: maxCQEntries,
		MaxQP: uint32(limits[kindQP]), MaxQPWR: maxWRs, MaxSGE: qp.MaxSGEs, MaxSGERead: qp.MaxSGEs,
		MaxSRQ: uint32(limits[kindSRQ]), MaxSRQWR: maxWRs, MaxSRQSGE: qp.MaxSGEs,

		MaxQPReadAtomic: qp.MaxReadDepth, MaxQPInitReadAtomic: qp.MaxReadDepth,
		MaxResReadAtomic: uint32(limits[kindQP]) * qp.MaxReadDepth,
		MaxMcastGroups:   engine.MaxGroups, MaxMcastQPAttach: engine.MaxQPsPerGroup, MaxTotalMcastAttach: maxGroupMembers,
	}, nil
}

func (r *request) queryDeviceEx(in abi.QueryDeviceEx) (abi.DeviceAttrEx, error) {
	if in.CompMask != 0 {
		return abi.DeviceAttrEx{}, unix.EINVAL
	}
	attr, err := r.queryDevice(abi.Empty{})
	return abi.DeviceAttrEx{
		DeviceAttr: attr, Extension: extension[abi.DeviceAttrEx](r), CapFlagsEx: Capabilities,
		Paging: abi.PagingCaps{General: abi.PagingSupported, RC: abi.PagingAllOperations, UD: abi.PagingSendRecvSRQ},
	}, err
}

func (r *request) queryPort(in abi.QueryPort) (abi.PortAttr, error) {
	if in.Port != abi.Port {
		return abi.PortAttr{}, check.Refuse(unix.EINVAL, "port_num is %d; ports are numbered from 1, and this device has one", in.Port)
	}
	const lowest = 1 // of widths and speeds: the structure cannot say that there is none
	e := r.device.engine
	state, physical := abi.PortStates(e.PortActive())
	return abi.PortAttr{
		State: state, PhysState: physical, LinkLayer: abi.LinkLayerEthernet,
		CapFlags: abi.PortCapCM | abi.PortCapIPGIDs, Flags: abi.PortGRHRequired,
		MaxMessageSize: qp.MaxMessageLen, MaxMTU: abi.MTUCode(packet.MaxPayloadLen), ActiveMTU: abi.MTUCode(e.ActiveMTU()),
		GIDTableLen: sysfs.GIDTableLen, PKeyTableLen: 1, MaxVLs: 1, ActiveWidth: lowest, ActiveSpeed: lowest,
		BadPKeys: uint32(min(e.Counter(trace.DropPKey), math.MaxUint16)),
		BadQKeys: uint32(min(e.Counter(trace.DropQKey), math.MaxUint16)),
	}, nil
}
