package main

import (
	"context"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
)

// relayUnderWine gives the port on which to reach a server, for a test that kills
// one end. Call hangUp after the kill.
//
// Wine 8 can leave a killed process's socket open: if the process dies within a
// send or a receive, wineserver keeps the request, and with it the socket. The peer
// then gets no FIN or RST, and its keepalives are answered. So under Wine the
// connections pass through a relay, which hangUp closes as a kernel would.
func relayUnderWine(t *testing.T, serverPort string) (port string, hangUp func()) {
	if runtime.GOOS != "windows" || os.Getenv("WINEPREFIX") == "" {
		return serverPort, func() {}
	}
	ln, port := listenTCP(t)
	ctx, hangUp := context.WithCancel(t.Context())
	context.AfterFunc(ctx, func() { ln.Close() })
	var workers sync.WaitGroup
	t.Cleanup(workers.Wait)
	workers.Go(func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			server, err := net.Dial("tcp", "127.0.0.1:"+serverPort)
			if err != nil {
				client.Close()
				continue
			}
			context.AfterFunc(ctx, func() { client.Close(); server.Close() })
			workers.Go(func() { _, _ = io.Copy(client, server) })
			workers.Go(func() { _, _ = io.Copy(server, client) })
		}
	})
	return port, hangUp
}
