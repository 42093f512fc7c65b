//go:build linux && (amd64 || arm64)

// Package sysfs builds the files through which programs discover an RDMA
// device. They are real files in a private directory, so a program that has
// opened one of its folders needs no further help.
package sysfs

import (
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The device's name, which binds it to libibverbs' rxe provider, and its GID table.
const (
	DeviceName = "rxe0"
	// Programs ask for index 0 or 1, so both hold the address.
	GIDsInUse   = 2
	GIDTableLen = 4
)

// Paths as the program sees them.
const (
	VerbsPath = "/dev/infiniband/uverbs0"
	CMPath    = "/dev/infiniband/rdma_cm"
	// MarkerPath exists only under gorxe.
	MarkerPath = "/sys/class/infiniband/" + DeviceName + "/gorxe"
)

// Device numbers, as Linux would assign them.
var (
	VerbsNumber = unix.Mkdev(231, 192)
	CMNumber    = unix.Mkdev(10, 121)
)

// roots are the folders that the tree replaces.
var roots = []string{"/sys/class/infiniband", "/sys/class/infiniband_verbs", "/sys/class/misc/rdma_cm", "/dev/infiniband"}

// A Device is what the tree describes.
type Device struct {
	Addr      netip.Addr
	Interface string
	GUID      [8]byte
}

// A Tree is the directory that holds the files.
type Tree struct{ dir string }

// Create writes the tree in dir, which must be absolute.
func Create(dir string, d Device) (*Tree, error) {
	for name, text := range files(d) {
		if err := os.MkdirAll(path.Dir(dir+name), 0o755); err != nil {
			return nil, err
		}
		mode := os.FileMode(0o444)
		if name == VerbsPath || name == CMPath {
			mode = 0o666
		}
		if err := os.WriteFile(dir+name, []byte(text+"\n"), mode); err != nil {
			return nil, err
		}
	}
	return &Tree{dir}, nil
}

func files(d Device) map[string]string {
	const (
		device = "/sys/class/infiniband/" + DeviceName + "/"
		port   = device + "ports/1/"
		verbs  = "/sys/class/infiniband_verbs/"
		cm     = "/sys/class/misc/rdma_cm/"
	)
	number := func(n uint64) string { return fmt.Sprintf("%d:%d", unix.Major(n), unix.Minor(n)) }
	all := map[string]string{
		VerbsPath:  "",
		CMPath:     "",
		MarkerPath: d.Addr.String(),

		verbs + "abi_version":         "6",
		verbs + "uverbs0/abi_version": "2",
		verbs + "uverbs0/dev":         number(VerbsNumber),
		verbs + "uverbs0/ibdev":       DeviceName,
		cm + "abi_version":            "4",
		cm + "dev":                    number(CMNumber),

		device + "node_type":      "1: CA",
		device + "node_desc":      "gorxe",
		device + "node_guid":      hexGroups(d.GUID[:]),
		device + "sys_image_guid": hexGroups(d.GUID[:]),
		device + "parent":         d.Interface,

		device + "device/net/" + d.Interface + "/dev_port": "0",

		port + "state":      "4: ACTIVE",
		port + "phys_state": "5: LinkUp",
		port + "link_layer": "Ethernet",
		port + "lid":        "0x0",
		port + "pkeys/0":    "0xffff",
	}
	for i := range GIDTableLen {
		var gid [16]byte
		if i < GIDsInUse {
			gid = d.Addr.As16()
			all[fmt.Sprint(port, "gid_attrs/types/", i)] = "RoCE v2"
			all[fmt.Sprint(port, "gid_attrs/ndevs/", i)] = d.Interface
		}
		all[fmt.Sprint(port, "gids/", i)] = hexGroups(gid[:])
	}
	return all
}

func hexGroups(b []byte) string {
	var groups []string
	for pair := range slices.Chunk(b, 2) {
		groups = append(groups, hex.EncodeToString(pair))
	}
	return strings.Join(groups, ":")
}

// Covers cleans a path of the program's, and reports whether the tree replaces it.
func Covers(name string) (string, bool) {
	name = path.Clean(name)
	return name, slices.ContainsFunc(roots, func(root string) bool {
		rest, ok := strings.CutPrefix(name, root)
		return ok && (rest == "" || rest[0] == '/')
	})
}

// OfUnusedGID reports whether a covered path is an attribute of an empty entry of
// the GID table. Reading one gives EINVAL on Linux, and libibverbs counts on that.
func OfUnusedGID(name string) bool {
	index, err := strconv.Atoi(path.Base(name))
	return err == nil && index >= GIDsInUse && index < GIDTableLen && strings.Contains(name, "/gid_attrs/")
}

// Locate returns where a covered path really is.
func (t *Tree) Locate(name string) string { return t.dir + name }
