package doctor

import (
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/gorxe/gorxe/internal/provider"
)

// Run checks what `gorxe run` needs. Files are looked up in root, the host's file system.
func Run(root fs.FS) []Finding {
	var findings []Finding
	if provider.Nested() {
		findings = append(findings, ok("gorxe run", "this process is already under one, whose device a nested run shares"))
	} else {
		for _, r := range provider.Requirements() {
			findings = append(findings, judge(r))
		}
	}
	return append(findings, providerLibrary(root))
}

func judge(r provider.Requirement) Finding {
	if r.Err == nil {
		return ok(r.Name, "%s", r.Provides)
	}
	f := Failure(r.Name, r.Err)
	if r.Without != "" {
		f.Status = Warn
		f.Detail = f.Detail + ", so " + r.Without
	}
	return f
}

func providerLibrary(root fs.FS) Finding {
	const check, library = "rxe provider", "librxe-rdmav*.so"
	const install = "install ibverbs-providers (Debian, Ubuntu) or libibverbs (Fedora)"
	found := glob(root, "usr/lib*/libibverbs/"+library, "usr/lib/*/libibverbs/"+library, "usr/local/lib*/libibverbs/"+library)
	switch {
	case len(found) == 0:
		return Finding{check, Warn, "libibverbs' rxe library is not in the usual places; without it, programs under gorxe run see no device", install}
	case len(glob(root, "etc/libibverbs.d/rxe.driver", "usr/local/etc/libibverbs.d/rxe.driver")) == 0:
		return Finding{check, Warn, "/" + found[0] + " is there, but libibverbs is not told to load it",
			"run `echo driver rxe | sudo tee /etc/libibverbs.d/rxe.driver`, or set RDMAV_DRIVERS=rxe"}
	}
	return ok(check, "/%s", found[0])
}

// KernelDevices looks for anything in the kernel that takes RoCE packets
// before a socket on the given interface can.
func KernelDevices(root fs.FS, iface string) Finding {
	const check = "kernel RDMA"
	if provider.Nested() {
		return ok(check, "hidden by gorxe run")
	}
	for _, file := range glob(root, "sys/class/infiniband/*/ports/*/gid_attrs/ndevs/*") {
		name := strings.Split(file, "/")[3]
		// An iWARP device has the interface too, but only RoCE v2 uses the port.
		if readLine(root, file) != iface || readLine(root, path.Join(file, "../../types", path.Base(file))) != "RoCE v2" {
			continue
		}
		if len(glob(root, path.Join("sys/class/infiniband", name, "parent"))) > 0 { // only rxe has this file
			return Finding{check, Fail, fmt.Sprintf("kernel rxe device %s is on %s and owns UDP port 4791", name, iface),
				fmt.Sprintf("run `sudo rdma link delete %s; sudo modprobe -r rdma_rxe`, or use another network namespace", name)}
		}
		return Finding{check, Fail, fmt.Sprintf("%s is a RoCE NIC on %s, and takes packets for UDP port 4791 before any socket", name, iface),
			"use an address on another interface, or turn the NIC's RoCE off (mlx5: devlink's enable_roce parameter)"}
	}
	if len(glob(root, "sys/module/rdma_rxe")) > 0 {
		return Finding{check, Warn, "rdma_rxe is loaded, and holds UDP port 4791 in the initial network namespace",
			"run `sudo modprobe -r rdma_rxe`, or use another network namespace"}
	}
	return ok(check, "no RoCE NIC or kernel rxe on %s", iface)
}

// readLine returns nothing for a file that cannot be read, such as those of an empty entry of a GID table.
func readLine(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(text))
}

func glob(root fs.FS, patterns ...string) (found []string) {
	for _, pattern := range patterns {
		matches, _ := fs.Glob(root, pattern) // the patterns are well formed
		found = append(found, matches...)
	}
	return found
}
