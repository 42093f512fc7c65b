//go:build linux && (amd64 || arm64)

package sysfs

import (
	"encoding/hex"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/cm"
	"github.com/gorxe/gorxe/packet/mad"
)

// The GID table. Programs ask for index 0 or 1, so both hold the address.
const (
	GIDsInUse   = 2
	GIDTableLen = 4
)

// Versions of the interfaces of rxe's verbs and of the connection manager.
const (
	VerbsABI = 2
	CMABI    = 4
)

// Paths as the program sees them.
const (
	CMPath = "/dev/infiniband/rdma_cm"
	// MarkerPath exists only under gorxe, and outlasts every device. It holds the first one's address.
	MarkerPath = "/sys/class/misc/rdma_cm/gorxe"

	virtual = "/sys/devices/virtual/"
)

// CMNumber is a device number that Linux could assign to CMPath.
var CMNumber = unix.Mkdev(10, 121)

// A Device is what the tree says of one device.
type Device struct {
	Index     int
	Addr      netip.Addr
	Interface string
	GUID      [8]byte

	Active    func() bool
	Addressed func() bool      // otherwise the GID table is empty
	Counters  func() []Counter // rxe's, in its order
	Messages  func(cm.Fate, mad.Attribute) uint64
}

// A Counter is one of a port's hw_counters.
type Counter struct {
	Name  string
	Value uint64
}

// Name returns the device's name, which binds it to libibverbs' rxe provider.
func (d Device) Name() string { return "rxe" + strconv.Itoa(d.Index) }

// VerbsPath returns the character device through which it is opened.
func (d Device) VerbsPath() string { return "/dev/infiniband/uverbs" + strconv.Itoa(d.Index) }

// VerbsNumber returns the device number that Linux would assign to that.
func (d Device) VerbsNumber() uint64 { return unix.Mkdev(231, 192+uint32(d.Index)) }

func (d Device) folder() string { return virtual + "infiniband/" + d.Name() + "/" }

// files holds the text of files, and the targets of links, by path.
type files map[string]string

const linkMark = "-> "

// addObject adds what Linux gives every device of a class.
func (f files) addObject(class, name, uevent string) (folder string) {
	folder = virtual + class + "/" + name + "/"
	f["/sys/class/"+class+"/"+name] = linkMark + "../../devices/virtual/" + class + "/" + name
	f[folder+"subsystem"] = linkMark + "../../../../class/" + class
	f[folder+"uevent"] = uevent
	f.addAll(folder+"power/", files{
		"async": "disabled", "autosuspend_delay_ms": "", "control": "auto", "runtime_enabled": "disabled", "runtime_status": "unsupported",
		"runtime_active_kids": "0", "runtime_active_time": "0", "runtime_suspended_time": "0", "runtime_usage": "0",
	})
	return folder
}

func (f files) addCharacterDevice(class, node string, number uint64, version int) (folder string) {
	major, minor := unix.Major(number), unix.Minor(number)
	folder = f.addObject(class, path.Base(node), fmt.Sprintf("MAJOR=%d\nMINOR=%d\nDEVNAME=%s\nDEVMODE=0666", major, minor, strings.TrimPrefix(node, "/dev/")))
	f[node] = ""
	f[folder+"dev"] = fmt.Sprintf("%d:%d", major, minor)
	f[folder+"abi_version"] = strconv.Itoa(version)
	return folder
}

func (f files) addAll(folder string, more files) {
	for name, text := range more {
		f[folder+name] = text
	}
}

func hostFiles(first Device) files {
	f := files{"/sys/class/infiniband_verbs/abi_version": "6"}
	f[f.addCharacterDevice("misc", CMPath, CMNumber, CMABI)+path.Base(MarkerPath)] = first.Addr.String()
	return f
}

// fixedFiles returns those of a device that never change.
func (d Device) fixedFiles() files {
	f := files{}
	f[f.addCharacterDevice("infiniband_verbs", d.VerbsPath(), d.VerbsNumber(), VerbsABI)+"ibdev"] = d.Name()
	f.addAll(f.addObject("infiniband", d.Name(), "NAME="+d.Name()), files{
		"fw_ver": "", "node_desc": "gorxe", "node_type": "1: CA", "parent": d.Interface,
		"node_guid": hexGroups(d.GUID[:]), "sys_image_guid": hexGroups(d.GUID[:]),
		// rxe lacks these, but programs written for NICs want them.
		"device/net/" + d.Interface + "/dev_port": "0", "board_id": "gorxe", "hca_type": "gorxe",
	})
	port := files{
		"cap_mask": "0x04010000", "link_layer": "Ethernet", "rate": "2.5 Gb/sec (1X SDR)", "pkeys/0": "0xffff",
		"lid": "0x0", "lid_mask_count": "0", "sm_lid": "0x0", "sm_sl": "0", "hw_counters/lifespan": strconv.FormatInt(lifespan.Milliseconds(), 10),
	}
	// What happens only on InfiniBand, or what rxe does not count either.
	for name := range strings.FieldsSeq(`VL15_dropped excessive_buffer_overrun_errors link_error_recovery local_link_integrity_errors
		multicast_rcv_packets multicast_xmit_packets unicast_rcv_packets unicast_xmit_packets symbol_error
		port_rcv_constraint_errors port_rcv_errors port_rcv_remote_physical_errors port_rcv_switch_relay_errors
		port_xmit_constraint_errors port_xmit_discards port_xmit_wait`) {
		port["counters/"+name] = "0"
	}
	f.addAll(d.folder()+"ports/1/", port)
	return f
}

var fateFolders = map[cm.Fate]string{cm.Sent: "cm_tx_msgs/", cm.Resent: "cm_tx_retries/", cm.Received: "cm_rx_msgs/", cm.Duplicate: "cm_rx_duplicates/"}

// liveFiles returns the others, as they are now.
func (d Device) liveFiles() files {
	numbers := map[string]uint64{}
	for _, c := range d.Counters() {
		numbers["hw_counters/"+c.Name] = c.Value
	}
	const wordLen = 4 // the unit of InfiniBand's data counters
	maps.Copy(numbers, map[string]uint64{
		"counters/port_xmit_packets": numbers["hw_counters/sent_pkts"], "counters/port_xmit_data": numbers["hw_counters/sent_bytes"] / wordLen,
		"counters/port_rcv_packets": numbers["hw_counters/rcvd_pkts"], "counters/port_rcv_data": numbers["hw_counters/rcvd_bytes"] / wordLen,
		"counters/link_downed": numbers["hw_counters/link_downed"],
	})
	for fate, folder := range fateFolders {
		const apr = mad.AttrSIDRREP + 2 // Linux also counts LAP and APR, the messages of path migration
		for message := mad.AttrREQ; message <= apr; message++ {
			numbers[folder+strings.ToLower(message.String())] = d.Messages(fate, message)
		}
	}
	port := d.folder() + "ports/1/"
	f := files{port + "state": "1: DOWN", port + "phys_state": "3: Disabled"}
	if d.Active() {
		f = files{port + "state": "4: ACTIVE", port + "phys_state": "5: LinkUp"}
	}
	addressed := d.Addressed()
	for i := range GIDTableLen {
		var gid [16]byte
		var kind, iface string
		if i < GIDsInUse && addressed {
			gid = d.Addr.As16()
			kind = "RoCE v2"
			iface = d.Interface
		}
		index := strconv.Itoa(i)
		f[port+"gids/"+index] = hexGroups(gid[:])
		f[port+"gid_attrs/types/"+index] = kind
		f[port+"gid_attrs/ndevs/"+index] = iface
	}
	for name, number := range numbers {
		f[port+name] = strconv.FormatUint(number, 10)
	}
	return f
}

func hexGroups(b []byte) string {
	var groups []string
	for pair := range slices.Chunk(b, 2) {
		groups = append(groups, hex.EncodeToString(pair))
	}
	return strings.Join(groups, ":")
}

// ReadError returns what Linux says to reading a covered path, if that fails. libibverbs
// counts on EINVAL from the attributes of an empty entry of the GID table.
func (t *Tree) ReadError(name string) error {
	if strings.HasSuffix(name, "/power/autosuspend_delay_ms") {
		return unix.EIO
	}
	if !strings.Contains(name, "/gid_attrs/") {
		return nil
	}
	if text, _ := os.ReadFile(t.Locate(name)); string(text) == "\n" {
		return unix.EINVAL
	}
	return nil
}
