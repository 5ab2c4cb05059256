package flightmsg

import (
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
)

// standIns describes the messages that [New] makes, for a program that links no
// Arrow, such as a gateway that only forwards calls. Their other fields pass
// through as unknown ones.
var standIns = sync.OnceValue(func() protoreflect.MessageDescriptors {
	const text, bytes = descriptorpb.FieldDescriptorProto_TYPE_STRING, descriptorpb.FieldDescriptorProto_TYPE_BYTES
	field := func(number int32, name string, kind descriptorpb.FieldDescriptorProto_Type) *descriptorpb.FieldDescriptorProto {
		return &descriptorpb.FieldDescriptorProto{Number: &number, Name: &name, Type: &kind}
	}
	message := func(name string, fields ...*descriptorpb.FieldDescriptorProto) *descriptorpb.DescriptorProto {
		return &descriptorpb.DescriptorProto{Name: &name, Field: fields}
	}
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: proto.String("flightsession/standins.proto"), Package: proto.String(protoPackage), Syntax: proto.String("proto3"),
		MessageType: []*descriptorpb.DescriptorProto{
			message("Action", field(1, "type", text), field(2, "body", bytes)),
			message("ActionType", field(1, "type", text), field(2, "description", text)),
			message("Result", field(1, "body", bytes)),
			message("Ticket", field(1, "ticket", bytes)),
			message("FlightData"),
			message("HandshakeRequest"),
		},
	}, nil)
	if err != nil {
		panic(err) // The description is a constant, and a test builds it.
	}
	return file.Messages()
})
