package main

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/link/stream"
	"github.com/gorxe/gorxe/internal/tool/vectors"
	"github.com/gorxe/gorxe/packet"
)

type vectorsFlags struct {
	config       vectors.Config
	mac, peerMAC string
}

func newVectorsCommand() *cobra.Command {
	f := vectorsFlags{config: vectors.Config{QPN: 0x22, PSN: 0xabcdef, PKey: packet.DefaultPKey, RKey: 0x100, VA: 0x1000}}
	cmd := &cobra.Command{
		Use:   "vectors [DIR]",
		Short: "Write test packets with their fields and ICRCs, for a hardware design",
		Long: `Make an Ethernet frame for each opcode, and more that try padding and the ICRC's masks.

With no DIR, print them as JSON. With one, save there vectors.json, and for $readmemh
frames.hex, masked.hex and icrcs.hex, whose sizes are in vectors.vh.`,
		Example: "  gorxe vectors build/vectors\n  gorxe vectors --peer 2001:db8::2 --qpn 0x100 --mtu 4096",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	flags, c := cmd.Flags(), &f.config
	flags.SortFlags = false
	flags.TextVar(&c.Dst, "peer", netip.Addr{}, "the design's `IP` address, to which the packets go (default 192.0.2.2)")
	flags.TextVar(&c.Src, "addr", netip.Addr{}, "the `IP` address that they come from (default 192.0.2.1 or 2001:db8::1)")
	flags.StringVar(&f.peerMAC, "peer-mac", "02:00:00:00:00:02", "the design's `MAC` address")
	flags.StringVar(&f.mac, "mac", "02:00:c0:00:02:01", "the `MAC` address that they come from")
	flags.Var(numberIn(&c.QPN, 0, packet.MulticastQPN), "qpn", "the design's QP number")
	flags.Var(numberIn(&c.PSN, 0, packet.MaxPSN), "psn", "PSN of every packet")
	flags.Var(numberIn(&c.PKey, 0, math.MaxUint16), "pkey", "partition key")
	flags.Var(numberIn(&c.RKey, 0, math.MaxUint32), "rkey", "key of the design's memory region")
	flags.Var(numberIn(&c.VA, 0, math.MaxUint64), "va", "address of the region's first byte")
	flags.IntVar(&c.MTU, "mtu", 1024, "path MTU in `bytes`: 256, 512, 1024, 2048 or 4096")
	return cmd
}

func (f *vectorsFlags) settle() (err error) {
	c := &f.config
	c.Src = c.Src.Unmap()
	c.Dst = c.Dst.Unmap()
	c.Src = cmp.Or(c.Src, stream.DefaultAddr(c.Dst))
	c.Dst = cmp.Or(c.Dst, stream.DefaultAddr(c.Src))
	if c.Src.Is4() != c.Dst.Is4() {
		return usageErrorf("--addr %v and --peer %v are of different IP versions; change one", c.Src, c.Dst)
	}
	if c.SrcMAC, err = stream.ParseMAC(f.mac); err != nil {
		return usageErrorf("--mac: %w", err)
	}
	if c.DstMAC, err = stream.ParseMAC(f.peerMAC); err != nil {
		return usageErrorf("--peer-mac: %w", err)
	}
	return checkMTUFlag(c.MTU)
}

func (f *vectorsFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.settle(); err != nil {
		return err
	}
	all := vectors.All(f.config)
	var text bytes.Buffer
	if err := printJSON(&text, map[string][]vectors.Vector{"vectors": all}); err != nil {
		return err
	}
	if len(args) == 0 {
		_, err := text.WriteTo(cmd.OutOrStdout())
		return err
	}
	files := vectors.Readmemh(all)
	files["vectors.json"] = text.Bytes()
	if err := saveAll(args[0], files); err != nil {
		return usageErrorf("%w; give a folder that you can write to", err)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%d vectors are in %q\n", len(all), args[0])
	return nil
}

// saveAll replaces no file until it has written them all, since they only make sense together.
func saveAll(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	staging, err := os.MkdirTemp(dir, ".vectors-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.IsDir() {
			return fmt.Errorf("%q is a folder", filepath.Join(dir, name))
		}
		if err := os.WriteFile(filepath.Join(staging, name), files[name], 0o666); err != nil {
			return err
		}
	}
	for _, name := range names {
		if err := os.Rename(filepath.Join(staging, name), filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return nil
}
