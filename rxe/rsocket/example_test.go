package rsocket_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/rsocket"
	"github.com/gorxe/gorxe/rxe/sim"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// twoDevices returns simulated devices at 10.0.0.1 and 10.0.0.2. With rxe.Open, they would be live.
func twoDevices() (a, b *rxe.Device) {
	network := must(sim.New(sim.Config{Concurrent: true}))
	return must(network.Open(rxe.Config{})), must(network.Open(rxe.Config{}))
}

func Example() {
	server, client := twoDevices()
	defer server.Close()
	defer client.Close()

	listener := must(rsocket.Listen(server, 7))
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		must(io.Copy(conn, conn))
	}()

	conn := must(rsocket.Dial(context.Background(), client, "10.0.0.1:7"))
	defer conn.Close()
	fmt.Fprint(conn, "hello, RDMA")
	must(0, conn.(*rsocket.Conn).CloseWrite())
	fmt.Printf("%s\n", must(io.ReadAll(conn)))
	// Output: hello, RDMA
}

func Example_http() {
	server, client := twoDevices()
	defer server.Close()
	defer client.Close()

	listener := must(rsocket.Listen(server, 80))
	go func() { _ = http.Serve(listener, http.NotFoundHandler()) }()

	web := http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return rsocket.Dial(ctx, client, address)
		},
	}}
	response := must(web.Get("http://10.0.0.1/"))
	defer response.Body.Close()
	fmt.Println(response.Status)
	// Output: 404 Not Found
}
