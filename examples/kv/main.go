// Kv is a key-value store that clients read with one-sided READs. The server
// lays a hash table out in registered memory and tells each client where it is;
// after that, no code of the server's takes part in a lookup.
//
//	go run ./examples/kv -addr 127.0.0.1 colour=green shape=round
//	go run ./examples/kv -server 127.0.0.1 shape colour
package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"net/netip"
	"os"
	"os/signal"
	"strings"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
)

// A slot of the table holds "key=value" padded with zeros, or only zeros.
const (
	port    = 7472
	slots   = 1024
	slotLen = 256
)

// probe returns the offset of the n-th slot to try for a key.
func probe(key string, n int) int {
	return (int(crc32.ChecksumIEEE([]byte(key))%slots) + n) % slots * slotLen
}

// match returns the value if the slot holds key, and whether the search ends there.
func match(slot []byte, key string) (value []byte, found, last bool) {
	value, found = bytes.CutPrefix(bytes.TrimRight(slot, "\x00"), []byte(key+"="))
	return value, found, found || slot[0] == 0
}

func main() {
	var addr, server netip.Addr
	flag.TextVar(&addr, "addr", addr, "this host's `IP` address (default: a free one on loopback)")
	flag.TextVar(&server, "server", server, "look the arguments up in the server at this `IP` address")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, addr, server, flag.Args(), os.Stdout); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, addr, server netip.Addr, args []string, out io.Writer) error {
	device, err := rxe.Open(rxe.Config{Addr: addr})
	if err != nil {
		return err
	}
	defer device.Close()
	pd, err := device.AllocPD()
	if err != nil {
		return err
	}
	if server.IsValid() {
		return lookUp(ctx, pd, server, args, out)
	}
	return serve(ctx, pd, args, out)
}

func serve(ctx context.Context, pd *rxe.PD, pairs []string, out io.Writer) error {
	table := make([]byte, slots*slotLen)
	for _, pair := range pairs {
		if err := put(table, pair); err != nil {
			return err
		}
	}
	region, err := pd.RegMR(table, rxe.RemoteRead)
	if err != nil {
		return err
	}
	// The table's address and key travel in the connection manager's private data.
	where, err := binary.Append(nil, binary.BigEndian, region.Remote(0))
	if err != nil {
		return err
	}
	listener, err := cm.Listen(pd, port, cm.Config{PrivateData: where})
	if err != nil {
		return err
	}
	fmt.Fprintln(out, "listening on", listener.Addr())
	for {
		conn, err := listener.Accept(ctx)
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			_ = conn.Wait(ctx) // the device answers the READs
		}()
	}
}

func put(table []byte, pair string) error {
	key, _, ok := strings.Cut(pair, "=")
	if !ok || len(pair) > slotLen {
		return fmt.Errorf("%q must be key=value, in at most %d bytes", pair, slotLen)
	}
	for n := range slots {
		slot := table[probe(key, n):][:slotLen]
		if _, _, last := match(slot, key); last {
			clear(slot[copy(slot, pair):])
			return nil
		}
	}
	return fmt.Errorf("the table holds only %d keys", slots)
}

func lookUp(ctx context.Context, pd *rxe.PD, server netip.Addr, keys []string, out io.Writer) error {
	conn, err := cm.Dial(ctx, pd, netip.AddrPortFrom(server, port), cm.Config{})
	if err != nil {
		return err
	}
	defer conn.Close()
	var where rxe.Remote
	if _, err := binary.Decode(conn.PeerData(), binary.BigEndian, &where); err != nil {
		return err
	}
	table := conn.RemoteMemory(where, slots*slotLen)
	for _, key := range keys {
		value, err := get(table, key)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n", value)
	}
	return conn.Disconnect(ctx)
}

// get READs one slot of the server's table after another.
func get(table io.ReaderAt, key string) ([]byte, error) {
	slot := make([]byte, slotLen)
	for n := range slots {
		if _, err := table.ReadAt(slot, int64(probe(key, n))); err != nil {
			return nil, err
		}
		if value, found, last := match(slot, key); found {
			return value, nil
		} else if last {
			break
		}
	}
	return nil, fmt.Errorf("the key %q is not in the store", key)
}
