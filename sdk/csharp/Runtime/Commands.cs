using System;

namespace Tidings
{
    public enum AccountAction { CreateCode, Revoke }

    public enum FriendAction { Request, Accept, Decline, Cancel, Remove, Block, Unblock }

    public enum GroupAction { Create, Invite, Join, Leave, Kick, SetRole, Mute, SetReady, Disband }

    public enum ChatAction { Send, Edit, Delete, MarkRead, Open }

    public enum Role { None, Member, Moderator, Leader }

    /// <summary>For a team or a chat room.</summary>
    public sealed class GroupCommand
    {
        public GroupAction Action { get; set; }

        /// <summary>The team or room, except in Create.</summary>
        public string Group { get; set; }

        /// <summary>Invite, Kick, SetRole and Mute: whom.</summary>
        public string Other { get; set; }

        /// <summary>Create: give your own, to send again after a failed call without making a second group.</summary>
        public string Id { get; set; }

        public string Name { get; set; }
        public int Size { get; set; }
        public bool Open { get; set; }
        public Role Role { get; set; }
        public TimeSpan? Duration { get; set; }
        public bool Ready { get; set; }

        internal Json ToJson() => new Json
        {
            { "action", Action }, { "group", Group }, { "other", Other }, { "name", Name }, { "size", Size },
            { "open", Open }, { "role", Role }, { "duration", Duration }, { "ready", Ready },
            { "id", Action == GroupAction.Create ? Id ?? TidingsClient.FreshId() : null },
        };
    }

    public sealed class ChatCommand
    {
        public ChatAction Action { get; set; }
        public string Room { get; set; }

        /// <summary>In place of Room: the other player of a direct conversation.</summary>
        public string To { get; set; }

        /// <summary>Send: give your own, to send again after a failed call and have it appear once.</summary>
        public string Id { get; set; }

        public string Key { get; set; }
        public string Text { get; set; }

        internal Json ToJson() => new Json
        {
            { "action", Action }, { "room", Room }, { "to", To }, { "key", Key }, { "text", Text },
            { "id", Action == ChatAction.Send ? Id ?? TidingsClient.FreshId() : null },
        };
    }

    /// <summary>Each property is set only by the commands that make one.</summary>
    public sealed class Outcome
    {
        internal Outcome(Json json)
        {
            Group = json["group"].Text;
            Key = json["key"].Text;
            Code = json["code"].Text;
        }

        /// <summary>The id of a team or a room.</summary>
        public string Group { get; }

        /// <summary>The key of a message.</summary>
        public string Key { get; }

        /// <summary>A recovery code.</summary>
        public string Code { get; }
    }
}
