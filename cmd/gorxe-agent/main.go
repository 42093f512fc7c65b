//go:build agent && linux

// Command gorxe-agent performs libibverbs calls on request, so that `gorxe conform`
// and the interop tests can drive any RDMA device. Build it with the tag "agent".
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gorxe/gorxe/internal/agent"
	"github.com/gorxe/gorxe/internal/agent/ibverbs"
)

func main() {
	var (
		listen, device, token string
		port                  uint8
	)
	status := 2 // bad usage, until the command line has proved good
	cmd := &cobra.Command{
		Use:           "gorxe-agent",
		Short:         "Let gorxe drive this host's RDMA device over TCP",
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if token == "" {
				token = os.Getenv(agent.TokenVariable)
			}
			server := agent.Server{
				Open:  func() (agent.Verbs, error) { return ibverbs.Open(device, port) },
				Token: token,
				Log:   slog.Default(),
			}
			listener, err := server.Listen(listen)
			if errors.Is(err, agent.ErrNeedsToken) {
				return fmt.Errorf("%w: set %s or give --token", err, agent.TokenVariable)
			}
			if err != nil {
				return err
			}
			status = 1
			found, err := describe(server.Open)
			if err != nil {
				return err
			}
			fmt.Fprintf(os.Stderr, "gorxe-agent: %s, with addresses %v; listening on %v\n", found.Name, found.Addrs, listener.Addr())
			return server.Serve(cmd.Context(), listener)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", fmt.Sprintf("127.0.0.1:%d", agent.DefaultPort), "TCP `address` to listen on; with no token, only loopback, and only for this user")
	flags.StringVar(&token, "token", "", "`secret` that a client must present (default $"+agent.TokenVariable+")")
	flags.StringVarP(&device, "device", "d", "", "RDMA device `name` (default the first)")
	flags.Uint8VarP(&port, "ib-port", "i", 1, "port `number` of the device")

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal does not wait for sessions to close
	if err := cmd.ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "gorxe-agent:", err)
		os.Exit(status)
	}
}

// describe opens the device once, so that a wrong name fails now rather than at the first client.
func describe(open func() (agent.Verbs, error)) (agent.Device, error) {
	session, err := open()
	if err != nil {
		return agent.Device{}, err
	}
	device, err := session.QueryDevice()
	return device, errors.Join(err, session.Close())
}
