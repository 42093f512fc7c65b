package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/tool/rping"
	"github.com/gorxe/gorxe/rxe/cm"
)

type rpingCommand struct {
	*cobra.Command
	device  deviceFlags
	options rping.Options

	server, client, persistent bool
	verbose, debug, json       bool
	address, source            string
	port                       uint16

	output sync.Mutex // a persistent server's clients print at once
}

func newRpingCommand() *cobra.Command {
	r := &rpingCommand{Command: &cobra.Command{
		Use:   "rping -s [-a ADDR] | -c -a ADDR",
		Short: "Be either end of librdmacm's rping: connect with RDMA CM, then READ and WRITE",
		Example: `  gorxe rping -s -a 192.0.2.1              # there: rping -c -a 192.0.2.1 -C 10 -vV
  gorxe rping -c -a 192.0.2.2 -C 10 -vV    # there: rping -s`,
		Args: noArguments,
	}}
	r.RunE = func(*cobra.Command, []string) error { return r.run() }
	flags := r.Flags()
	flags.BoolVarP(&r.server, "server", "s", false, "wait for a client")
	flags.BoolVarP(&r.client, "client", "c", false, "connect to a server")
	flags.StringVarP(&r.address, "server-addr", "a", "", "the server's `ADDR`ess or name, on either side")
	flags.StringVarP(&r.source, "source", "I", "", "the client's own `ADDR`ess; the same as --addr")
	flags.Uint16VarP(&r.port, "port", "p", rping.DefaultPort, "the connection manager's `PORT`")
	flags.IntVarP(&r.options.Size, "size", "S", rping.DefaultSize, "`BYTES` in each ping; a server takes any size")
	flags.IntVarP(&r.options.Count, "count", "C", 0, "stop the client after `N` pings (default: when interrupted)")
	flags.BoolVarP(&r.options.Validate, "validate", "V", false, "check the data of each ping")
	flags.BoolVarP(&r.verbose, "verbose", "v", false, "print the data of each ping")
	flags.BoolVarP(&r.debug, "debug", "d", false, "the same as --trace")
	flags.BoolVarP(&r.persistent, "persistent", "P", false, "serve any number of clients, until interrupted")
	flags.BoolP("self-qp", "q", false, "accepted for rping's sake; it changes nothing on the wire")
	flags.BoolVar(&r.json, "json", false, "print each connection's result as JSON")
	r.device.register(flags)
	r.MarkFlagsOneRequired("server", "client")
	r.MarkFlagsMutuallyExclusive("server", "client")
	r.MarkFlagsMutuallyExclusive("client", "persistent")
	r.MarkFlagsMutuallyExclusive("server", "source")
	r.MarkFlagsMutuallyExclusive("addr", "source")
	return r.Command
}

// check settles the device's address, and returns the server's if this is the client.
func (r *rpingCommand) check() (server netip.Addr, err error) {
	switch size := r.options.Size; {
	case size < rping.MinSize || size > rping.MaxSize:
		return server, usageErrorf("-S is %d; it must be from %d to %d", size, rping.MinSize, rping.MaxSize)
	case r.options.Count < 0:
		return server, usageErrorf("-C is %d; it must be at least 1, or 0 for no limit", r.options.Count)
	case r.client && r.address == "":
		return server, usageErrorf("a client needs its server's address; give it with -a")
	}
	own, ownFlag := r.address, "-a"
	if r.client {
		if server, err = r.lookUp("-a", r.address); err != nil {
			return server, err
		}
		own = r.source
		ownFlag = "-I"
	}
	if own == "" {
		return server, nil
	}
	addr, err := r.lookUp(ownFlag, own)
	if given := r.device.addr; err == nil && given.IsValid() && given != addr {
		err = usageErrorf("-a is %v but --addr is %v; for a server they mean the same, so give one", addr, given)
	}
	r.device.addr = addr
	return server, err
}

func (r *rpingCommand) lookUp(flag, host string) (netip.Addr, error) {
	addrs, err := net.DefaultResolver.LookupNetIP(r.Context(), "ip", host)
	if err != nil {
		return netip.Addr{}, usageErrorf("%s: %w; give an IP address, and the port with -p", flag, err)
	}
	if addr := addrs[0].Unmap(); !addr.IsUnspecified() && !addr.IsMulticast() {
		return addr, nil
	}
	return netip.Addr{}, usageErrorf("%s is %s; give the server's own address, which is the GID that its client sends to", flag, host)
}

func (r *rpingCommand) run() (err error) {
	server, err := r.check()
	if err != nil {
		return err
	}
	if r.verbose {
		r.options.Show = r.show
	}
	r.device.Trace = r.device.Trace || r.debug
	d, err := r.device.open(r.Command, server)
	if err != nil {
		return err
	}
	defer d.Finish(&err)
	pd, err := d.Device().AllocPD()
	if err != nil {
		return err
	}
	ctx, stop := untilInterrupted(r.Context())
	defer stop()
	if r.client {
		return rping.Call(ctx, pd, netip.AddrPortFrom(server, r.port), r.options, r.report)
	}
	listener, err := cm.Listen(pd, r.port, cm.Config{})
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Fprintf(r.ErrOrStderr(), "listening on %v\n", listener.Addr())
	return rping.Answer(ctx, pd, listener, r.persistent, r.options, r.report)
}

func (r *rpingCommand) report(result rping.Result, err error) error {
	r.output.Lock()
	defer r.output.Unlock()
	if r.json {
		err = errors.Join(err, printJSON(r.OutOrStdout(), result))
	} else if err == nil {
		fmt.Fprintln(r.OutOrStdout(), result)
	}
	if err != nil && r.persistent {
		fmt.Fprintln(r.ErrOrStderr(), err)
	}
	return err
}

// show prints a ping's text as rping does, but keeps a peer's control characters from the terminal.
func (r *rpingCommand) show(text []byte) {
	w, label := r.OutOrStdout(), "ping data"
	if r.json {
		w = r.ErrOrStderr()
	}
	if r.server {
		label = "server ping data"
	}
	printable := strings.Map(func(c rune) rune {
		if unicode.IsPrint(c) {
			return c
		}
		return '.'
	}, string(text))
	r.output.Lock()
	defer r.output.Unlock()
	fmt.Fprintf(w, "%s: %s\n", label, printable)
}
