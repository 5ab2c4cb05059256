//go:build !arrow16

package main

import (
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/middleware"
)

type (
	sqlClient    = flightsql.Client
	getRequest   = flight.GetSessionOptionsRequest
	closeRequest = flight.CloseSessionRequest
)

var batch = (*flight.Reader).RecordBatch

func dialWith(jar *middleware.Jar, addr string, creds grpc.DialOption) (*sqlClient, error) {
	return flightsql.NewClient(addr, nil, []flight.ClientMiddleware{jar.Client()}, creds)
}

func dialWithStockJar(addr string, creds grpc.DialOption) (*sqlClient, error) {
	cookies := flight.NewClientCookieMiddleware()
	client, err := flightsql.NewClient(addr, nil, []flight.ClientMiddleware{cookies}, creds)
	return client, err
}

func setRequest(options map[string]any) (*flight.SetSessionOptionsRequest, error) {
	values, err := flight.NewSessionOptionValues(options)
	return &flight.SetSessionOptionsRequest{SessionOptions: values}, err
}
