using System;
using System.Threading.Tasks;

namespace Tidings.Tests
{
    /// <summary>What the scenarios cannot make a real server do.</summary>
    static class UnitTests
    {
        const string Change = "'cells':[{'key':'k','field':'f','value':'v','ts':'1'}]";

        public static void MalformedJsonIsRefused()
        {
            string[] texts = { "", "{", "{\"a\"}", "{\"a\":1,}", "[1 2]", "[1,]", "\"a", "\"\\x\"", "\"\\u12\"", "{} x", new string('[', 100000) };
            foreach (string text in texts) Check.Throws<FormatException>(() => JsonReader.Parse(text));
            Check.Equal("\U0001F3C6/\n", JsonReader.Parse(" [ \"\\ud83c\\udfc6\\/\\n\" ] ").Map(item => item.Text)[0]);
        }

        public static void JsonIsWrittenAsItWasRead()
        {
            const string text = "[{'t':'','ts':'a\\\\b','t\\'':[]},{'t':'x','tz':{},'':[[],['\\u0001\\'']]},{'ts':true,'tz':null}]";
            string json = text.Replace('\'', '"');
            Check.Equal(json, JsonReader.Parse(json).ToString());
        }

        public static void OnlyWebSocketUrlsAreTaken()
        {
            Check.Equal("wss://a/v1/ws", Socket.Address("wss://a").AbsoluteUri);
            Check.Equal("ws://[::1]:1/game/v1/ws", Socket.Address("ws://[::1]:1/game/v1/ws").AbsoluteUri);
            foreach (string url in new[] { null, "a:1", "http://a", "ws://me:secret@a" }) Check.Throws<ArgumentException>(() => Socket.Address(url));
        }

        public static void ATtlIsSentInSeconds()
        {
            var rig = new Rig();
            rig.Client.Post(Write.Put("t", "k", "f", "", TimeSpan.FromSeconds(1.5)));
            rig.Pass(0);
            Check.Equal("{'id':2,'post':{'events':[{'topic':'t','key':'k','field':'f','value':'','ttl':'1.5s'}]}}", rig.Sent());
        }

        public static void ACommandIsInvokedByName()
        {
            var rig = new Rig();
            Task<string> reply = rig.Client.Invoke("bank.move", "{\"amount\": -5, \"tags\": [true, {}]}");
            rig.Pass(0);
            Check.Equal("{'id':2,'invoke':{'name':'bank.move','json':{'amount':'-5','tags':[true,{}]}}}", rig.Sent());
            rig.Give("{'id':2,'invoked':{'json':{'status':'MOVED','balance':7}}}");
            Check.Equal("{\"status\":\"MOVED\",\"balance\":\"7\"}", reply.Result);
        }

        public static void TheServersStaleNoticesArePassedOnAndUnknownFramesAreNot()
        {
            var rig = Rig.Following();
            rig.Give("{'stale':{'topic':'t'}}", "{'novel':{'topic':'t'}}", "{}");
            Check.Equal(false, rig.Client.IsFresh("t"));
            rig.Give("{'fresh':{'topic':'t'}}");
            Check.Equal("stale fresh", rig.Events());
        }

        public static void AGapResubscribesFromTheVersionHeld()
        {
            var rig = Rig.Following();
            rig.Give("{'update':{'topic':'t','seq':'3'," + Change + "}}");
            Check.Equal("{'id':2,'subscribe':{'topic':'t','version':'v1'}}", rig.Sent());
            rig.Give("{'id':2,'subscribed':{'catchUp':1}}", "{'update':{'topic':'t','seq':'9'," + Change + "}}");
            Check.Equal("stale changed fresh", rig.Events());
        }

        public static void AutomaticSubscriptionsAreOfferedAgainAndStartAfreshIfRefused()
        {
            var rig = Rig.Following();
            rig.Cut();
            rig.Pass(1);
            rig.Admit(2);
            Check.Equal("{'id':2,'connect':{'token':'token1','mode':'DEFERRED'}} {'id':3,'follow':{'topics':[{'topic':'t','version':'v1'}]}}", rig.Sent());
            rig.Give("{'id':3,'error':{'code':'LIMIT_EXCEEDED'}}");
            Check.Equal("{'id':4,'follow':{'topics':[]}}", rig.Sent());
            Check.Equal("disconnected stale ended", rig.Events());
        }

        public static void AnAutomaticSubscriptionThatCouldNotBeginIsAskedFor()
        {
            var rig = new Rig();
            rig.Give("{'unsubscribed':{'topic':'t','code':'UNAVAILABLE'}}");
            rig.Pass(1);
            Check.Equal("{'id':2,'subscribe':{'topic':'t'}}", rig.Sent());
        }

        public static void AMoveWaitsForPostsAndThenHappensAtOnce()
        {
            var rig = new Rig();
            Task post = rig.Client.Post(Write.DeleteTopic("t"));
            rig.Pass(0);
            rig.Sent();
            rig.Give("{'reconnect':{}}");
            Check.Equal("", rig.Events());
            rig.Give("{'id':2,'posted':{}}");
            rig.Pass(0);
            Check.Equal(TaskStatus.RanToCompletion, post.Status);
            Check.Equal("{'id':3,'connect':{'token':'token1','mode':'AUTOMATIC'}}", rig.Sent());
        }

        public static void ARefusedRenewalIsTriedAgainWithAnotherToken()
        {
            var rig = new Rig();
            rig.Pass(599);
            Check.Equal("", rig.Sent());
            rig.Pass(202);
            rig.Give("{'id':2,'error':{'code':'UNAUTHENTICATED'}}");
            rig.Pass(1);
            Check.Equal("{'id':2,'renew':{'token':'token2'}} {'id':3,'renew':{'token':'token3'}}", rig.Sent());
        }

        public static void CallsAreLimitedInSizeNumberAndTime()
        {
            var rig = new Rig(new ClientOptions { Calls = 1, PostBytes = 200 });
            Task large = rig.Client.Read(new string('t', 200)), late = rig.Client.Post(Write.DeleteKey("t", "k")), extra = rig.Client.Read("t");
            rig.Pass(0);
            rig.Pass(30);
            Check.Equal(ErrorCode.LimitExceeded, Check.Failure(large).Code);
            Check.Equal(ErrorCode.LimitExceeded, Check.Failure(extra).Code);
            Check.Equal(true, Check.Failure(late).MaybeStored);
        }

        public static void ABatchKeepsItsNumberAndAmountPastATimeout()
        {
            var rig = new Rig();
            rig.Client.Counter("clicks").Add(5);
            Task flush = rig.Client.Counter("clicks").Flush();
            rig.Pass(0);
            Check.Equal("{'id':2,'increment':{'batch':{}}}", rig.Sent());
            rig.Give("{'id':2,'incremented':{'stamp':'77'}}");
            string first = rig.Sent();
            Check.Equal(true, first.Contains("'number':'1','stamp':'77'"));
            rig.Client.Counter("clicks").Add(2);
            foreach (int seconds in new[] { 30, 0, 1 }) rig.Pass(seconds);
            Check.Equal(ErrorCode.Unavailable, Check.Failure(flush).Code);
            Check.Equal(first.Replace("{'id':3,", "{'id':4,"), rig.Sent());
        }

        public static void AHandlerThatThrowsLosesNoOtherEvent()
        {
            var rig = Rig.Following();
            rig.Client.On.Stale += topic => { throw new ArithmeticException(); };
            Check.Throws<ArithmeticException>(() => rig.Give("{'stale':{'topic':'t'}}", "{'fresh':{'topic':'t'}}"));
            rig.Pass(0);
            Check.Equal("stale fresh", rig.Events());
        }

        public static void AHandlerMayCloseTheClient()
        {
            var rig = Rig.Following();
            Task read = rig.Client.Read("t");
            rig.Client.On.Stale += topic => rig.Client.Dispose();
            rig.Give("{'stale':{'topic':'t'}}", "{'fresh':{'topic':'t'}}");
            Check.Equal("stale", rig.Events());
            Check.Equal(ErrorCode.InvalidArgument, Check.Failure(read).Code);
        }

        public static void AMessageCutOffBeforeItsAuthorIsLeftForTheNextPage()
        {
            var rig = new Rig();
            Task<History> history = rig.Client.History("clan");
            rig.Pass(0);
            rig.Give("{'id':2,'page':{'next':'x','cells':[{'key':'2','field':'text'},{'key':'2','field':'author'},{'key':'1','field':'text'}]}}");
            rig.Give("{'id':3,'subscribed':{}}", "{'snapshot':{'topic':'friends:ann'}}");
            Check.Equal(true, history.IsCompleted);
            Check.Equal("1 2", history.Result.Messages.Count + " " + history.Result.Next);
        }
    }
}
