// Http is a key-value service on net/http, over RDMA streams. Only its listener
// and its client's dialer know that.
//
//	go run ./examples/http -addr 127.0.0.1
//	go run ./examples/http http://127.0.0.1/colour green
//	go run ./examples/http http://127.0.0.1/colour
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/gorxe/gorxe/rxe"
	"github.com/gorxe/gorxe/rxe/rsocket"
)

func main() {
	var config rxe.Config
	flag.TextVar(&config.Addr, "addr", netip.Addr{}, "this host's `IP` address (default: a free one on loopback)")
	flag.Parse()
	device, err := rxe.Open(config)
	if err != nil {
		log.Fatal(err)
	}
	if flag.NArg() == 0 {
		log.Println("serving on", device.Addr())
		log.Fatal(serve(device))
	}
	reply, err := call(newClient(device), flag.Arg(0), flag.Arg(1))
	_ = device.Close() // which tells the server
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply)
}

// serve stores what is PUT to a path, and gives it to a GET, until the device is closed.
func serve(device *rxe.Device) error {
	listener, err := rsocket.Listen(device, 80)
	if err != nil {
		return err
	}
	var store sync.Map
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /", func(w http.ResponseWriter, r *http.Request) {
		value, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		store.Store(r.URL.Path, value)
		fmt.Fprint(w, "stored")
	})
	mux.HandleFunc("GET /", func(w http.ResponseWriter, r *http.Request) {
		if value, ok := store.Load(r.URL.Path); ok {
			_, _ = w.Write(value.([]byte))
		} else {
			http.NotFound(w, r)
		}
	})
	return (&http.Server{Handler: mux, ReadTimeout: time.Minute, IdleTimeout: time.Hour}).Serve(listener)
}

func newClient(device *rxe.Device) *http.Client {
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		return rsocket.Dial(ctx, device, address)
	}
	return &http.Client{Transport: &http.Transport{DialContext: dial}}
}

// call PUTs value to url, or GETs url if value is empty, and returns the body of the reply.
func call(client *http.Client, url, value string) (string, error) {
	method := http.MethodGet
	if value != "" {
		method = http.MethodPut
	}
	request, err := http.NewRequest(method, url, strings.NewReader(value))
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s %s: %s", method, url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return string(body), err
}
