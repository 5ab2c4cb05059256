// Command session-server serves the session_options scenario on loopback, on
// arrow-go's own session package.
package main

import (
	"flag"
	"fmt"
	"log"

	"github.com/flightsession/flightsession/integration/arrowgo/internal/server"
)

func main() {
	stateless := flag.Bool("stateless", false, "keep the state in the cookie")
	flag.Parse()
	s, err := server.StartArrowGo(*stateless)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Server listening on", s.Addr)
	select {}
}
