package flightsql

import (
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// This file copies just enough of a response for its tickets to be replaced.
// A handler may keep the original for other callers.

// copyInfo returns a copy of a FlightInfo, after giving each of its endpoints to
// edit, which may set the fields of the endpoint and of its ticket.
func copyInfo(info protoreflect.Message, edit func(endpoint protoreflect.Message)) protoreflect.Message {
	original := reflect.Indirect(reflect.ValueOf(info.Interface()))
	if original.Kind() != reflect.Struct || !original.CanAddr() || !original.FieldByName("Endpoint").IsValid() { // It is not of Arrow's own type.
		info = proto.Clone(info.Interface()).ProtoReflect()
		for i, endpoints := 0, info.Get(field(info, flightInfoEndpoint)).List(); i < endpoints.Len(); i++ {
			edit(endpoints.Get(i).Message())
		}
		return info
	}
	result := shallowCopy(original.Addr())
	endpoints := result.Elem().FieldByName("Endpoint")
	endpoints.SetCap(endpoints.Len())
	endpoints.Grow(1) // The slice now has an array of its own.
	for i := range endpoints.Len() {
		endpoint := shallowCopy(endpoints.Index(i))
		if ticket := endpoint.Elem().FieldByName("Ticket"); !ticket.IsNil() {
			ticket.Set(shallowCopy(ticket))
		}
		endpoints.Index(i).Set(endpoint)
		edit(messageAt(endpoint))
	}
	return messageAt(result)
}

// shallowCopy copies a generated message, or makes an empty one for nil. An
// assignment would also read the cached size, which another call may be writing.
func shallowCopy(m reflect.Value) reflect.Value {
	result := reflect.New(m.Type().Elem())
	if m.IsNil() {
		return result
	}
	for i, to := 0, result.Elem(); i < to.NumField(); i++ {
		if f := to.Field(i); f.CanSet() {
			f.Set(m.Elem().Field(i))
		}
	}
	if unknown := messageAt(m).GetUnknown(); len(unknown) > 0 {
		messageAt(result).SetUnknown(unknown)
	}
	return result
}

func messageAt(pointer reflect.Value) protoreflect.Message {
	return pointer.Interface().(proto.Message).ProtoReflect()
}
