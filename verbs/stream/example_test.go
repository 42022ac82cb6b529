// With the tag, iwarp.Open would need a real device.
//go:build !ibverbs

package stream_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/goiwarp/iwarp"
	"github.com/goiwarp/iwarp/verbs/stream"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A server that speaks first, and its client.
func Example() {
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close()
	ln, err := stream.Listen(rdma, "127.0.0.1:0", stream.Config{})
	check(err)
	defer ln.Close()
	go func() {
		conn, err := ln.Accept()
		check(err)
		defer conn.Close()
		fmt.Fprintln(conn, "hello over RDMA")
	}()

	conn, err := stream.Dialer{Provider: rdma}.DialContext(context.Background(), "tcp", ln.Addr().String())
	check(err)
	defer conn.Close()
	_, err = io.Copy(os.Stdout, conn)
	check(err)
	// Output: hello over RDMA
}

func greet(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "%s over RDMA, with TLS: %t\n", r.Proto, r.TLS != nil)
}

func get(client *http.Client, url string) {
	defer client.CloseIdleConnections()
	resp, err := client.Get(url)
	check(err)
	defer resp.Body.Close()
	_, err = io.Copy(os.Stdout, resp.Body)
	check(err)
}

func Example_http() {
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close()
	ln, err := stream.Listen(rdma, "127.0.0.1:0", stream.Config{})
	check(err)
	server := &http.Server{Handler: http.HandlerFunc(greet)}
	go func() { _ = server.Serve(ln) }() // it returns when the server is closed
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{DialContext: stream.Dialer{Provider: rdma}.DialContext}}
	get(client, "http://"+ln.Addr().String())
	// Output: HTTP/1.1 over RDMA, with TLS: false
}

// iWARP has no encryption, so TLS is how to get it. Package httptest supplies the
// certificate here; a real server would call http.Server.ServeTLS on the listener.
func Example_tls() {
	rdma, err := iwarp.Open(iwarp.Config{})
	check(err)
	defer rdma.Close()
	ln, err := stream.Listen(rdma, "127.0.0.1:0", stream.Config{})
	check(err)
	server := &httptest.Server{Listener: ln, Config: &http.Server{Handler: http.HandlerFunc(greet)}, EnableHTTP2: true}
	server.StartTLS()
	defer server.Close()

	client := server.Client()
	client.Transport.(*http.Transport).DialContext = stream.Dialer{Provider: rdma}.DialContext
	get(client, server.URL)
	// Output: HTTP/2.0 over RDMA, with TLS: true
}
