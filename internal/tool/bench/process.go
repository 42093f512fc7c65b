package bench

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"

	"github.com/gorxe/gorxe/rxe"
)

// listening starts the line by which a server tells its user, or StartPeer, where it is.
const listening = "listening on "

// Listen waits for one client, and serves it.
func Listen(ctx context.Context, d *rxe.Device, addr netip.AddrPort, stderr io.Writer) error {
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return fmt.Errorf("%w; choose another --port", err)
	}
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	fmt.Fprintf(stderr, "%s%v\n", listening, listener.Addr())
	conn, err := listener.Accept()
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer conn.Close()
	return Serve(ctx, d, conn)
}

// StartPeer runs this program again as the server, with more flags, and returns its address.
func StartPeer(ctx context.Context, flags []string) (server string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	peer := exec.CommandContext(ctx, self, append([]string{"bench", "--listen", "--port=0"}, flags...)...)
	messages, err := peer.StderrPipe()
	if err == nil {
		err = peer.Start()
	}
	if err != nil {
		return "", nil, fmt.Errorf("starting the peer process: %w", err)
	}
	stop = func() {
		_ = peer.Process.Kill()
		_ = peer.Wait()
	}
	var said string
	for lines := bufio.NewScanner(messages); lines.Scan(); said = lines.Text() {
		if server, ok := strings.CutPrefix(lines.Text(), listening); ok {
			return server, stop, nil
		}
	}
	stop()
	return "", nil, fmt.Errorf("the peer process did not start: %s", said)
}
