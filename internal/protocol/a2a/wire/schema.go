package wire

import "slices"

// This file lists the shapes of A2A's objects. One table serves every dialect.
// An agent that speaks several dialects might honour any of their names for an
// id, a part or a webhook, so none of those may pass as an unknown field.

func str(r role, names ...string) field          { return newField('"', r, nil, names...) }
func obj(r role, s shape, names ...string) field { return newField('{', r, s, names...) }
func toggle(name string) field                   { return newField('t', roleKnown, nil, name) }

// loose describes a field that may hold any JSON value.
func loose(names ...string) field { return newField(0, roleKnown, nil, names...) }

// The fields that several objects have.
var (
	kindField       = str(roleDecisive, "kind")
	taskField       = str(roleTask, "taskId")
	contextField    = str(roleContext, "contextId")
	tenantField     = str(roleTenant, "tenant")
	referencesField = listOf(str(roleReference, "referenceTaskIds"))
	metadataField   = obj(roleMetadata, nil, "metadata")
	historyField    = loose("historyLength")
)

// A caller's text must be a string, or policy would not see what the agent sees.
// An agent's may be anything, because LangGraph returns a list of content blocks.
var (
	callersText = str(roleText, "text")
	agentsText  = newField(0, roleText, nil, "text")
)

func partsField(text field, names ...string) field {
	return listOf(obj(rolePart, shape{
		kindField, text, metadataField, loose("data"),
		str(roleKnown, "url"), str(roleBytes, "raw"), str(roleKnown, "mediaType"), str(roleKnown, "filename"),
		obj(roleKnown, shape{
			str(roleKnown, "uri", "fileWithUri"), str(roleBytes, "bytes", "fileWithBytes"),
			str(roleKnown, "mimeType"), str(roleKnown, "name"),
		}, "file"),
	}, names...))
}

func messageShape(text field) shape {
	return shape{
		kindField, loose("messageId"), loose("role"), partsField(text, "parts", "content"),
		taskField, contextField, referencesField, metadataField, loose("extensions"),
	}
}

// Together, these two cover the push configuration of every dialect.
var (
	webhookShape = shape{
		str(roleURL, "url"), str(roleToken, "token"), taskField, tenantField,
		obj(rolePush, shape{
			str(roleScheme, "scheme"), listOf(str(roleScheme, "schemes")), str(roleCredentials, "credentials"),
		}, "authentication"),
		str(roleConfig, "id"),
	}
	configShape = append(slices.Clip(webhookShape),
		str(roleResource, "name"), obj(rolePush, webhookShape, "pushNotificationConfig"))
)

// Each dialect has its own name for a push configuration inside a send.
var inlinePushFields = shape{
	V1:        obj(rolePush, configShape, "taskPushNotificationConfig"),
	JSONRPC03: obj(rolePush, configShape, "pushNotificationConfig"),
	REST03:    obj(rolePush, configShape, "pushNotification"),
}

// The shapes of requests.
var (
	envelopeShape = shape{loose("jsonrpc"), loose("id"), loose("method"), loose("params")}

	configurationField = obj(roleConfiguration, slices.Concat(inlinePushFields, shape{
		loose("acceptedOutputModes"), historyField, loose("blocking"), loose("returnImmediately"),
	}), "configuration")
	configIDField = str(roleConfig, "pushNotificationConfigId", "configId")

	// Servers written by hand take the ids from beside the message, too.
	sendShape = shape{
		obj(roleMessage, messageShape(callersText), "message", "request"), configurationField,
		metadataField, tenantField, taskField, contextField, referencesField,
	}

	paramShapes = map[Op]shape{
		Send:      sendShape,
		Stream:    sendShape,
		Get:       aboutTask(roleTask, historyField),
		Cancel:    aboutTask(roleTask),
		Subscribe: aboutTask(roleTask),
		List: {
			contextField, tenantField, historyField, toggle("includeArtifacts"), loose("status"),
			loose("pageSize"), str(roleKnown, "pageToken"),
			str(roleKnown, "statusTimestampAfter", "lastUpdatedAfter", "lastUpdatedTime"),
		},
		PushCreate: append(slices.Clip(configShape),
			str(roleResource, "parent"), configIDField, obj(rolePush, configShape, "config"), contextField, metadataField),
		PushGet:      aboutTask(roleConfig, configIDField),
		PushDelete:   aboutTask(roleConfig, configIDField),
		PushList:     aboutTask(roleTask, loose("pageSize"), str(roleKnown, "pageToken")),
		ExtendedCard: {tenantField},
	}
	oneConfigShape03 = aboutTask(roleTask, configIDField)

	// The params of a method that A2A does not define.
	extensionShape = slices.Concat(inlinePushFields, shape{
		str(roleTask, "id"), taskField, contextField, referencesField, tenantField,
		newField(0, roleMessage, messageShape(callersText), "message"), configurationField,
	})
)

// aboutTask returns the shape of a request that names a task, in any of the ways
// that there are. id is the role of a bare id. A2A gives these requests no
// contextId, but LangGraph needs one beside the task's id.
func aboutTask(id role, more ...field) shape {
	return append(more, str(id, "id"), taskField, str(roleResource, "name"), str(roleResource, "parent"),
		contextField, tenantField, metadataField)
}

// paramShape returns the shape of an operation's params, or nil for an extension's method.
func paramShape(op Op, d Dialect) shape {
	// In these two, id is the configuration in 1.0 and the task in 0.3.
	if d != V1 && (op == PushGet || op == PushDelete) {
		return oneConfigShape03
	}
	return paramShapes[op]
}

// The shapes of replies.
var (
	artifactShape = shape{
		str(roleKnown, "artifactId"), partsField(agentsText, "parts"), loose("name"), loose("description"),
		metadataField, loose("extensions"),
	}
	statusField = obj(roleStatus, shape{
		newField(0, roleDecisive, nil, "state"), obj(roleMessage, messageShape(agentsText), "message", "update"), loose("timestamp"),
	}, "status")

	eventShapes = map[Kind]shape{
		KindMessage: messageShape(agentsText),
		KindTask: {
			kindField, str(roleTask, "id"), contextField, statusField, metadataField, str(roleReference, "taskId"),
			listOf(obj(roleArtifact, artifactShape, "artifacts")), listOf(obj(roleMessage, messageShape(agentsText), "history")),
		},
		KindStatus: {kindField, taskField, contextField, statusField, toggle("final"), metadataField},
		KindArtifact: {
			kindField, taskField, contextField, obj(roleArtifact, artifactShape, "artifact"),
			toggle("append"), toggle("lastChunk"), metadataField,
		},
		KindOther: {taskField, contextField, metadataField, partsField(agentsText, "parts")},
	}

	configPageShape = shape{listOf(obj(rolePush, configShape, "configs")), str(roleKnown, "nextPageToken")}
)
