package cm_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/cm"
	"github.com/gorxe/gorxe/rxe/sim"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// twoHosts returns a PD on each of two simulated devices. With rxe.Open, they would be live.
func twoHosts() (a, b *rxe.PD) {
	network := must(sim.New(sim.Config{}))
	return must(must(network.Open(rxe.Config{})).AllocPD()), must(must(network.Open(rxe.Config{})).AllocPD())
}

func Example() {
	ctx := context.Background()
	clientPD, serverPD := twoHosts()

	listener := must(cm.Listen(serverPD, 7471, cm.Config{}))
	defer listener.Close()
	client := must(cm.Dial(ctx, clientPD, listener.Addr(), cm.Config{}))
	defer client.Close()
	server := must(listener.Accept(ctx))
	defer server.Close()

	inbox := must(server.RegMR(make([]byte, 64), rxe.LocalWrite))
	if err := server.QP().PostRecv(rxe.RecvWR{SGEs: []rxe.SGE{inbox.SGE(0, 64)}}); err != nil {
		log.Fatal(err)
	}
	if err := client.QP().PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("hello")}); err != nil {
		log.Fatal(err)
	}
	received := must(server.CQ().Wait(ctx))
	fmt.Printf("%s from %v\n", inbox.Bytes()[:received.Length], server.RemoteAddr().Addr())
	// Output: hello from 10.0.0.1
}

// The server tells each client where its region is, in the private data.
func ExampleConn_RemoteMemory() {
	clientPD, serverPD := twoHosts()
	region := must(serverPD.RegMR([]byte("hello, RDMA"), rxe.RemoteRead))
	listener := must(cm.Listen(serverPD, 7471, cm.Config{PrivateData: must(binary.Append(nil, binary.BigEndian, region.Remote(0)))}))
	defer listener.Close()

	conn := must(cm.Dial(context.Background(), clientPD, listener.Addr(), cm.Config{}))
	defer conn.Close()
	var where rxe.Remote
	must(binary.Decode(conn.PeerData(), binary.BigEndian, &where))
	memory := conn.RemoteMemory(where, 11)
	fmt.Printf("%s\n", must(io.ReadAll(io.NewSectionReader(memory, 0, memory.Size()))))
	// Output: hello, RDMA
}

func ExampleRejectError() {
	clientPD, serverPD := twoHosts()
	listener := must(cm.Listen(serverPD, 7471, cm.Config{
		Prepare: func(c *cm.Conn) ([]byte, error) {
			if version := c.PeerData()[0]; version != 2 {
				return nil, &cm.RejectError{PrivateData: []byte("use version 2")}
			}
			return nil, nil
		},
	}))
	defer listener.Close()

	_, err := cm.Dial(context.Background(), clientPD, listener.Addr(), cm.Config{PrivateData: []byte{1}})
	fmt.Println(err)
	// Output: connecting to 10.0.0.2:7471: rejected with reason 28: the application rejected the connection (private data: "use version 2")
}
