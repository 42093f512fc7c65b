// Package veth makes two hosts for benchmarks: network namespaces that a veth pair joins. It needs root, ip, ethtool and nft.
package veth

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// A Host is a network namespace, whose end of the pair is named wire.
type Host struct{ namespace, Addr string }

// A Pair is two hosts.
type Pair struct{ Server, Client Host }

// New makes a pair whose link has the given MTU.
func New(mtu int) (*Pair, error) {
	name := fmt.Sprint("gorxe-veth-", os.Getpid())
	p := &Pair{Host{name + "-a", "192.0.2.1"}, Host{name + "-b", "192.0.2.2"}}
	a, b := p.Server.namespace, p.Client.namespace
	commands := []string{"netns add " + a, "netns add " + b, "-n " + a + " link add wire type veth peer name wire netns " + b}
	for _, h := range p.hosts() {
		in := "-n " + h.namespace
		commands = append(commands, in+" link set lo up", fmt.Sprint(in, " link set wire up mtu ", mtu), in+" addr add "+h.Addr+"/24 dev wire")
	}
	for _, command := range commands {
		if err := run(exec.Command("ip", strings.Fields(command)...)); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

func (p *Pair) hosts() []Host { return []Host{p.Server, p.Client} }

// Close removes the hosts.
func (p *Pair) Close() {
	for _, h := range p.hosts() {
		_ = exec.Command("ip", "netns", "del", h.namespace).Run()
	}
}

// SendSinglePackets has the kernel cut each large send, of TCP and UDP alike, before it crosses the link.
// Otherwise it crosses whole, as it would to a NIC that segments, and a rule meets it as one packet.
func (p *Pair) SendSinglePackets() (err error) {
	for _, h := range p.hosts() {
		err = errors.Join(err, run(h.Command(context.Background(), "ethtool", "-K", "wire", "tso", "off", "tx-udp-segmentation", "off")))
	}
	return err
}

// OnArrival replaces the nft rule that each packet from the link meets at the host. An empty rule does nothing.
func (h Host) OnArrival(rule string) error {
	cmd := h.Command(context.Background(), "nft", "-f", "-")
	rules := "flush ruleset\n"
	if rule != "" {
		rules += "table ip veth {\nchain in {\ntype filter hook prerouting priority raw\niifname wire " + rule + "\n}\n}\n"
	}
	cmd.Stdin = strings.NewReader(rules)
	return run(cmd)
}

// Command returns a command that runs on the host.
func (h Host) Command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ip", append([]string{"netns", "exec", h.namespace}, args...)...)
}

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%v: %w: %s", cmd, err, out)
	}
	return nil
}
