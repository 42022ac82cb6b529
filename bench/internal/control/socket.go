package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/goiwarp/iwarp/verbs"
)

// A Socket is the TCP connection on which perftest takes its steps without -R. Nothing
// on it marks the end of a message. It is read all the time, because QPs that were
// connected by number do not tell when the peer has gone.
type Socket struct {
	conn    net.Conn
	arrived chan struct{} // holds a token if unread may have grown
	done    chan struct{}
	err     error // set before done is closed

	mu     sync.Mutex
	unread []byte
}

// NewSocket starts to read conn, until Close.
func NewSocket(conn net.Conn) *Socket {
	s := &Socket{conn: conn, arrived: make(chan struct{}, 1), done: make(chan struct{})}
	go func() {
		defer close(s.done)
		s.err = s.read()
	}()
	return s
}

func (s *Socket) read() error {
	for buf := make([]byte, MaxMessage); ; {
		n, err := s.conn.Read(buf)
		s.mu.Lock()
		s.unread = append(s.unread, buf[:n]...)
		ahead := len(s.unread) > 2*MaxMessage
		s.mu.Unlock()
		select {
		case s.arrived <- struct{}{}:
		default:
		}
		switch {
		case ahead:
			return fmt.Errorf("%w: it sends without waiting for answers", ErrOutOfStep)
		case errors.Is(err, io.EOF):
			return verbs.ErrDisconnected
		case err != nil:
			return fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err)
		}
	}
}

// Send writes a message.
func (s *Socket) Send(ctx context.Context, msg []byte) error {
	defer context.AfterFunc(ctx, func() { s.conn.Close() })()
	_, err := s.conn.Write(msg)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w: %w", verbs.ErrConnectionLost, err)
}

// Recv returns the next size bytes.
func (s *Socket) Recv(ctx context.Context, size int) ([]byte, error) {
	for {
		err := s.Err() // first, so that no byte before the end is missed
		if msg := s.take(size); msg != nil {
			return msg, nil
		}
		if err != nil {
			return nil, err
		}
		select {
		case <-s.arrived:
		case <-s.done:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (s *Socket) take(size int) (msg []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unread) >= size {
		msg, s.unread = s.unread[:size:size], s.unread[size:]
	}
	return msg
}

// Done is closed when the connection has ended.
func (s *Socket) Done() <-chan struct{} { return s.done }

// Err is nil until Done is closed, and then says why.
func (s *Socket) Err() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

// Close ends the connection.
func (s *Socket) Close() {
	s.conn.Close()
	<-s.done
}
