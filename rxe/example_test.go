package rxe_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"

	"github.com/gorxe/gorxe/fault"
	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/sim"
)

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// One device reads another's memory. With rxe.Open in place of network.Open,
// the same code runs over real sockets.
func Example() {
	network := check(sim.New(sim.Config{}))
	client, server := check(network.Open(rxe.Config{})), check(network.Open(rxe.Config{}))
	defer client.Close()
	defer server.Close()

	serverPD := check(server.AllocPD())
	serverQP := check(serverPD.CreateQP(rxe.QPConfig{SendCQ: check(server.CreateCQ(16))}))
	offered := check(serverPD.RegMR([]byte("hello, RDMA"), rxe.RemoteRead))

	pd, cq := check(client.AllocPD()), check(client.CreateCQ(16))
	qp := check(pd.CreateQP(rxe.QPConfig{SendCQ: cq}))
	buffer := check(pd.RegMR(make([]byte, 11), rxe.LocalWrite))

	// Two programs would swap the endpoints and offered.Remote(0) over TCP, or use rxe/cm.
	check(0, qp.Connect(serverQP.Endpoint()))
	check(0, serverQP.Connect(qp.Endpoint()))

	check(0, qp.PostSend(rxe.SendWR{
		Op: rxe.OpRead, Flags: rxe.Signaled,
		SGEs: []rxe.SGE{buffer.SGE(0, 11)}, Remote: offered.Remote(0),
	}))
	done := check(cq.Wait(context.Background()))
	fmt.Printf("%v of %d bytes: %s\n", done.Op, done.Length, buffer.Bytes())
	// Output: READ of 11 bytes: hello, RDMA
}

// A side is one end of a connection. Its memory is registered for every kind of access.
type side struct {
	device *rxe.Device
	cq     *rxe.CQ
	qp     *rxe.QP
	memory *rxe.MR
}

func connectedPair() (a, b side) {
	network := check(sim.New(sim.Config{}))
	for _, s := range []*side{&a, &b} {
		s.device = check(network.Open(rxe.Config{}))
		pd := check(s.device.AllocPD())
		s.cq = check(s.device.CreateCQ(16))
		s.qp = check(pd.CreateQP(rxe.QPConfig{SendCQ: s.cq}))
		s.memory = check(pd.RegMR(make([]byte, 4096), rxe.LocalWrite|rxe.RemoteAccess))
	}
	check(0, a.qp.Connect(b.qp.Endpoint()))
	check(0, b.qp.Connect(a.qp.Endpoint()))
	return a, b
}

func ExampleQP_PostRecv() {
	sender, receiver := connectedPair()
	check(0, receiver.qp.PostRecv(rxe.RecvWR{ID: 7, SGEs: []rxe.SGE{receiver.memory.SGE(0, 64)}}))
	check(0, sender.qp.PostSend(rxe.SendWR{Op: rxe.OpSend, Inline: []byte("hello")}))

	done := check(receiver.cq.Wait(context.Background()))
	fmt.Printf("receive %d has %q\n", done.ID, receiver.memory.Bytes()[:done.Length])
	// Output: receive 7 has "hello"
}

// A WRITE with immediate puts data in the peer's memory, and tells the peer that it is there.
func ExampleQP_PostSend_writeWithImmediate() {
	writer, target := connectedPair()
	check(0, target.qp.PostRecv(rxe.RecvWR{})) // the notice needs no buffer

	const offset = 100
	n := copy(writer.memory.Bytes(), "hello")
	check(0, writer.qp.PostSend(rxe.SendWR{
		Op: rxe.OpWriteImm, Imm: offset,
		SGEs: []rxe.SGE{writer.memory.SGE(0, n)}, Remote: target.memory.Remote(offset),
	}))

	done := check(target.cq.Wait(context.Background()))
	fmt.Printf("%s at %d\n", target.memory.Bytes()[done.Imm:][:done.Length], done.Imm)
	// Output: hello at 100
}

func ExampleQP_PostSend_fetchAndAdd() {
	client, server := connectedPair()
	for range 3 {
		check(0, client.qp.PostSend(rxe.SendWR{
			Op: rxe.OpFetchAdd, Operand: 10, Flags: rxe.Signaled,
			SGEs: []rxe.SGE{client.memory.SGE(0, 8)}, Remote: server.memory.Remote(0),
		}))
		check(client.cq.Wait(context.Background()))
		fmt.Println("it was", binary.NativeEndian.Uint64(client.memory.Bytes()))
	}
	// Output:
	// it was 0
	// it was 10
	// it was 20
}

func ExampleQP_RemoteMemory() {
	client, server := connectedPair()
	memory := client.qp.RemoteMemory(server.memory.Remote(0), 4096)

	check(memory.WriteAt([]byte("hello, RDMA"), 1000))
	word := make([]byte, 4)
	check(memory.ReadAt(word, 1007))
	fmt.Printf("%s\n", word)
	// Output: RDMA
}

func ExampleDevice_SetFaults() {
	client, server := connectedPair()
	check(0, server.device.SetFaults(check(fault.Parse("down=0s"))))

	check(0, client.qp.PostSend(rxe.SendWR{Op: rxe.OpWrite, Inline: []byte("hello"), Remote: server.memory.Remote(0)}))
	_, err := client.cq.Wait(context.Background())
	fmt.Println(errors.Is(err, rxe.StatusRetryExceeded))
	// Output: true
}
