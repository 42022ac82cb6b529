package emultest

import "net"

// These let the emulator see a slow peer's progress while it closes a connection.

func (c *conn) Undelivered() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peer.in.Len()
}

func (l *link) Undelivered() (n int) {
	if inner, ok := l.Conn.(interface{ Undelivered() int }); ok {
		n = inner.Undelivered()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return n + l.queued
}

func (l *link) NetConn() net.Conn { return l.Conn }
