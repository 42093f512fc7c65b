//go:build linux

package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The ceiling is what two polling processes get from bare UDP on loopback, with
// RoCE's datagram sizes, GSO and GRO, and one copy and one CRC on each side, but
// no protocol. It shares no code with gorxe, so that a slow link cannot hide.

var (
	serverAddr = &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: 13397}
	clientAddr = &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 2}, Port: 13397}
)

const messageLen = 64 << 10

// A run is one GSO send: packets of the same length, but for a shorter last one.
type run struct{ firstHeader, header, count int }

// A shape is the payload of each packet, and the sends that repeat.
type shape struct {
	payload int
	runs    []run
}

var shapes = map[string]shape{
	"4096": {4096, []run{{12, 12, 15}}},
	"1024": {1024, []run{{12, 12, 62}}},
	"64":   {64, []run{{28, 28, 64}}},
	// The first packet of a WRITE is longer by its RETH, so it cannot lead a
	// run, and a message takes two sends. The same goes for READ responses.
	"4096 split": {4096, []run{{28, 12, 2}, {12, 12, 14}}},
	"1024 split": {1024, []run{{28, 12, 2}, {12, 12, 62}}},
}

func (s shape) length(r run) int { return r.firstHeader + (r.count-1)*r.header + r.count*(s.payload+4) }

func ceiling(name string) ([]figure, error) {
	which := strings.TrimPrefix(name, "ceiling ")
	rate, err := number(self("source", which), self("sink", which))
	if payload := shapes[which].payload; payload > 64 {
		return []figure{{name, "MiB/s", rate * float64(payload) / (1 << 20)}}, err
	}
	return []figure{{name, "M/s", rate / 1e6}}, err
}

func ceilingLatency(name string) ([]figure, error) {
	micros, err := number(self("echo"), self("ping"))
	return []figure{{name, "us", micros}}, err
}

func number(background, measuring *exec.Cmd) (float64, error) {
	out, err := clientOf(background, measuring)
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
}

func bind(addr *unix.SockaddrInet4, udpOptions map[int]int) (int, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return 0, err
	}
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, 4<<20),
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 4<<20),
		unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO),
		unix.Bind(fd, addr))
	for option, value := range udpOptions {
		err = errors.Join(err, unix.SetsockoptInt(fd, unix.IPPROTO_UDP, option, value))
	}
	return fd, err
}

// lifetime bounds the background roles, should nobody stop them.
func lifetime() time.Time { return time.Now().Add(*duration + 5*time.Second) }

// source sends as fast as it can.
func source(args []string) error {
	s := shapes[args[1]]
	var sockets []int
	for i, r := range s.runs {
		addr := &unix.SockaddrInet4{Addr: clientAddr.Addr, Port: clientAddr.Port - i}
		fd, err := bind(addr, map[int]int{unix.UDP_SEGMENT: r.firstHeader + s.payload + 4})
		if err != nil {
			return err
		}
		sockets = append(sockets, fd)
	}
	message, buffer := make([]byte, messageLen), make([]byte, 1<<16)
	for offset, end := 0, lifetime(); time.Now().Before(end); {
		for i, r := range s.runs {
			datagram := buffer[:s.length(r)]
			for b, header := datagram, r.firstHeader; len(b) > 0; b, header = b[header+s.payload+4:], r.header {
				body := b[:header+s.payload]
				offset = (offset + copy(body[header:], message[offset:])) % messageLen
				binary.LittleEndian.PutUint32(b[len(body):], crc32.ChecksumIEEE(body))
			}
			if err := unix.Sendto(sockets[i], datagram, 0, serverAddr); err != nil && !errors.Is(err, unix.EAGAIN) {
				return err
			}
		}
	}
	return nil
}

// sink prints how many packets it receives each second.
func sink(args []string) error {
	s := shapes[args[1]]
	fd, err := bind(serverAddr, map[int]int{unix.UDP_GRO: 1})
	if err != nil {
		return err
	}
	message, buffer, packets, start := make([]byte, messageLen), make([]byte, 1<<16), 0, time.Now()
	for offset := 0; time.Since(start) < *duration; {
		n, _ := unix.Read(fd, buffer)
		for _, r := range s.runs {
			if n != s.length(r) {
				continue
			}
			for b, header := buffer[:n], r.firstHeader; len(b) > 0; b, header = b[header+s.payload+4:], r.header {
				body := b[:header+s.payload]
				if crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(b[len(body):]) {
					return errors.New("bad CRC")
				}
				offset = (offset + copy(message[offset:], body[header:])) % messageLen
				packets++
			}
		}
	}
	fmt.Println(float64(packets) / time.Since(start).Seconds())
	return nil
}

// pingLen is the length of a SEND of 8 bytes.
const pingLen = 12 + 8 + 4

func await(fd int, b []byte, end time.Time) bool {
	for polls := 1; polls%4096 != 0 || time.Now().Before(end); polls++ {
		if n, _ := unix.Read(fd, b); n > 0 {
			return true
		}
	}
	return false
}

func echo([]string) error {
	fd, err := bind(serverAddr, nil)
	for b, end := make([]byte, pingLen), lifetime(); err == nil && await(fd, b, end); {
		err = unix.Sendto(fd, b, 0, clientAddr)
	}
	return err
}

// ping prints the median of half a round trip, in microseconds.
func ping([]string) error {
	fd, err := bind(clientAddr, nil)
	if err != nil {
		return err
	}
	b, halves, end, start := make([]byte, pingLen), make([]float64, 0, 1<<20), lifetime(), time.Now()
	for sent := time.Duration(0); sent < *duration; {
		if err := unix.Sendto(fd, b, 0, serverAddr); err != nil || !await(fd, b, end) {
			return errors.Join(errors.New("no echo"), err)
		}
		now := time.Since(start)
		halves = append(halves, float64(now-sent)/2e3)
		sent = now
	}
	fmt.Println(median(halves))
	return nil
}
