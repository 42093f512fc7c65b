//go:build linux && (amd64 || arm64)

package nldev

import (
	"encoding/binary"
	"net"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/provider/abi"
	"github.com/gorxe/gorxe/internal/provider/kernel/netlink"
	"github.com/gorxe/gorxe/internal/provider/kernel/sysfs"
	"github.com/gorxe/gorxe/internal/provider/kernel/uverbs"
)

const no, yes uint8 = 0, 1

func describeDevice(_ request, d Device) [][]byte {
	const channelAdapter uint8 = 1
	guid := binary.BigEndian.Uint64(d.GUID[:])
	return [][]byte{
		thePort, // here, the number of ports
		netlink.Number(attrCapabilities, uint64(uverbs.Capabilities)),
		netlink.Number(attrNodeGUID, guid), netlink.Number(attrSystemGUID, guid),
		netlink.Number(attrNodeType, channelAdapter), netlink.Number(attrModeration, no), netlink.String(attrProtocol, "roce"),
	}
}

func describePort(_ request, d Device) [][]byte {
	logical, physical := abi.PortStates(d.Active())
	attributes := [][]byte{thePort, netlink.Number(attrPortState, logical), netlink.Number(attrPhysicalState, physical)}
	if iface, err := net.InterfaceByName(d.Interface); err == nil {
		attributes = append(attributes, netlink.Number(attrInterfaceIndex, uint32(iface.Index)), netlink.String(attrInterfaceName, iface.Name))
	}
	return attributes
}

func dumpPorts(r request) ([][]byte, error) {
	body, err := ofDevice(describePort)(r)
	if err != nil {
		return nil, err
	}
	return [][]byte{body}, nil
}

// describeSystem says that fork needs no care: a region stays with the process that registered it.
func describeSystem(request) ([]byte, error) {
	return slices.Concat(netlink.Number(attrNamespaceMode, yes), netlink.Number(attrPrivilegedQKeys, no), netlink.Number(attrCopyOnFork, yes)), nil
}

func describeCharDevice(r request) ([]byte, error) {
	const rxeDriver uint32 = 14
	describe := func(node string, number, version uint64) []byte {
		// For numbers this small, the kernel's encoding is the C library's.
		return slices.Concat(netlink.Number(attrCharNumber, number), netlink.Number(attrCharABI, version), netlink.String(attrCharName, path.Base(node)))
	}
	d, err := r.device()
	switch kind, _, _ := strings.Cut(string(r.Attributes[attrCharType]), "\x00"); {
	case !r.has(attrCharType), r.has(attrDevice) && err != nil:
		return nil, unix.EINVAL
	case kind == "uverbs" && r.has(attrDevice):
		return append(describe(d.VerbsPath(), d.VerbsNumber(), sysfs.VerbsABI), netlink.Number(attrDriverID, rxeDriver)...), nil
	case kind == "rdma_cm" && !r.has(attrDevice):
		return describe(sysfs.CMPath, sysfs.CMNumber, sysfs.CMABI), nil
	}
	return nil, unix.EOPNOTSUPP
}

// statistics gives a port's counters, or says that no QP has any of its own.
func statistics(r request) ([]byte, error) {
	switch of, _ := r.Uint32(attrStatisticsOf); {
	case !r.has(attrStatisticsOf):
		return ofPort(readCounters)(r)
	case of == attrQPs && r.has(attrStatisticsMode):
		return ofPort(func(request, Device) [][]byte {
			return [][]byte{thePort, netlink.Number(attrStatisticsMode, uint32(0))}
		})(r)
	case of == attrMRs:
		return mrStatistics.one(r)
	}
	return nil, unix.EINVAL
}

func dumpStatistics(r request) ([][]byte, error) {
	switch of, _ := r.Uint32(attrStatisticsOf); of {
	case attrQPs:
		_, err := r.device()
		return nil, err
	case attrMRs:
		return mrStatistics.dump(r)
	}
	return nil, unix.EINVAL
}

func readCounters(_ request, d Device) [][]byte {
	return describeCounters(d, func(_ int, c sysfs.Counter) []byte { return netlink.Number(attrCounterValue, c.Value) })
}

func listCounters(_ request, d Device) [][]byte {
	return describeCounters(d, func(i int, _ sysfs.Counter) []byte { return netlink.Number(attrCounterIndex, uint32(i)) })
}

func describeCounters(d Device, detail func(int, sysfs.Counter) []byte) [][]byte {
	var entries [][]byte
	for i, c := range d.Counters() {
		entries = append(entries, netlink.Bytes(attrCounter, netlink.String(attrCounterName, c.Name), detail(i, c)))
	}
	return [][]byte{thePort, netlink.Bytes(attrCounters, entries...)}
}
